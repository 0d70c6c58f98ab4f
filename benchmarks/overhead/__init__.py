"""The time and memory that the middleware itself takes. No model is called."""
