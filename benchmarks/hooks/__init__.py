"""What one hook event costs."""
