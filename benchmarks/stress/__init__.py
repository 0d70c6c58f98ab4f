"""Quotas under many processes, kills and restarts, and what admission costs."""
