"""The one stateful object, and the ways in to it for requests and calls. docs/architecture.md follows one of each."""
