"""A small open model on a local llama.cpp server."""
