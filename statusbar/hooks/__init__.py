"""The bar and its limits inside Claude Code, Codex and Gemini CLI.

The agent starts `statusbar hook AGENT` for each event, with JSON on standard input, and waits for it.
So a module that an event needs imports little, and all that lasts is on disk.
"""
