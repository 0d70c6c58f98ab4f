"""Events in, state out. Nothing here does I/O, reads a clock or knows a provider."""
