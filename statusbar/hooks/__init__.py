"""The bar and its limits inside Claude Code, Codex and Gemini CLI.

The agent starts `statusbar hook AGENT` as a new process for each event, writes the event to it as JSON, and waits for
the answer. So the modules that an event needs import as little as they can, and all state is kept on disk.

An event passes through these modules in order:

1. `event.py` parses it. `dialects.py` maps each agent's name for it to a **moment**, such as "before" a call.
2. `dispatch.py` handles what needs no counts, such as a second installation that was sent the same event.
3. `attempt.py` opens the conversation with the settings from `config.py`, and `budget.py` charges new usage.
4. `adapter.py` tells the conversation what happened, and gets a bar or a denial back.
5. `answers.py` writes that answer in the agent's own format.

The counts are in an ordinary store. `notes.py` keeps the little else that one process must leave for the next.
"""
