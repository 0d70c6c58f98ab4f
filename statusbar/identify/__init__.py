"""Finding the conversation of a request that names none. The rest of the core knows nothing of this.

Two users can send the very same words, so looking alike proves nothing. A request continues a conversation only on
proof (`register.py`). Without proof it has just the counts that its history shows, and that work may be shared
(`cache.py`).
"""
