"""What replay and the hooks both read in the logs that agents write."""
