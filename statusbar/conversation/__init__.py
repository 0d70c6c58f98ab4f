"""The one stateful object, and the ways in to it for requests and calls.

docs/development/architecture.md follows one request and one call through this package.
"""
