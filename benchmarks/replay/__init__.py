"""How the time and memory of a replay grow, and how its suggested limits do on other runs."""
