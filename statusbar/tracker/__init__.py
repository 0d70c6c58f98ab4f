"""Events in, state out. Nothing here does I/O, reads a clock or knows a provider.

Start with events.py, which has the events and explains the terms. Then read tally.py, which turns them into state.
"""
