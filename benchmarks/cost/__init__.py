"""What the bar costs in tokens and money, computed from recorded runs with no model.

docs/measurements/cost.md has the figures, the method and its limits. An arm is one design for showing the bar. arms.py
builds each arm's requests, caches.py has each provider's rules for caching, trials.py prices one run, and report.py
writes the tables. server.py checks the computed cache hits against a real llama.cpp server.
"""
