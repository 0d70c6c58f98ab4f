"""Message histories, in no provider's terms."""
