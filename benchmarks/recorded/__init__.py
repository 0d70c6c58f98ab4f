"""What the core does on recorded runs. No model is called."""
