"""A conversation's events, and how they are stored."""
