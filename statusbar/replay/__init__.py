"""Replaying recorded runs.

A log goes through four stages:

1. `files.py` and `sessions.py` find the files and group those that belong together. `loading.py` hands each to one of
   the `readers/`, or to `histories.py` for an API's own messages. The result is a `Recording`.
2. `playback.py` gives the recording to a real conversation one turn at a time. That shows what did happen.
3. `guarded.py` gives the same calls to a real guard. That shows what the limits would have refused.
4. `report.py` holds the findings, which `terminal.py`, `page.py` and `suggest.py` write out.

`batch.py` runs the stages. Replay keeps no counts of its own, so it cannot disagree with a live bar.
"""
