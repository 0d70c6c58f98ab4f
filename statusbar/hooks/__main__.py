"""Answers one event. It never ends with status 2, which the agents take for an order to block."""

import gc
import os
import sys


def answer(words: list[str]) -> None:
    gc.disable()  # the process lives for some milliseconds, mostly importing
    from statusbar.hooks.dialects import DIALECTS
    from statusbar.hooks.dispatch import answer_event

    if not words or words[0] not in DIALECTS:
        sys.exit(f"usage: statusbar hook {'|'.join(DIALECTS)} < event.json\nThe agent runs this command for you.")
    try:
        output = answer_event(DIALECTS[words[0]], sys.stdin.buffer.read(), " ".join(sys.orig_argv))
    except (ValueError, RecursionError) as error:
        sys.exit(f"statusbar: this hook event could not be read, so no limit was checked: {error}")
    if output:
        import json

        print(json.dumps(output), flush=True)
    os._exit(0)  # every write is committed, and Python's usual clean-up would add a tenth to the time


if __name__ == "__main__":
    answer(sys.argv[1:])
