"""How the time and memory of a replay grow with the run."""
