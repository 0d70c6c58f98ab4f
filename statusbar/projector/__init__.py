"""State to text."""
