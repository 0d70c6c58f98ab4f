"""Conversations: which one a request or a call belongs to, and what each has spent."""
