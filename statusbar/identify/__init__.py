"""Finding the conversation of a request that names none. The rest of the core knows nothing of this package.

Two users can send the very same words, so looking alike proves nothing. A request continues a conversation only if it
carries a *proof*, which is an id or a message object that belongs to that conversation alone (`register.py`).

A request without proof starts a conversation that has only the counts which its history shows. Such a conversation is
called *pure*. Its state is a function of its history, so any request with the same history may reuse it (`cache.py`).
"""
