"""Suites that ask a real model, with and without the bar."""
