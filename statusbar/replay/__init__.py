"""Recorded runs in, reports out."""
