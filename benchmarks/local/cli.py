"""The `local` command."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from benchmarks.local.server import LocalModelError, find_program, serving
from benchmarks.local.weights import MODELS, fetch


def local(
    command: Annotated[list[str], typer.Argument(help="The command to run. Put it after --.")],
    model: Annotated[str, Option(help=f"{', '.join(MODELS)}, or the path of a GGUF file.")] = "SmolLM3-3B",
    thinking: Annotated[bool, Option(help="Whether a reasoning model thinks before it answers.")] = True,
    llama_server: Annotated[str, Option(help="The name or path of llama.cpp's server.")] = "llama-server",
    cache: Annotated[Path, Option(help="Where converted models are kept.")] = Path("~/.cache/agent-statusbar"),
    slots: Annotated[int, Option(min=1, help="How many requests to serve at once.")] = 1,
    context: Annotated[int, Option(min=512, help="Tokens of context for each slot.")] = 16384,
    threads: Annotated[
        int | None, Option(min=1, help="How many threads the server uses.", show_default="all cores")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="The server's port.", show_default="a free one")] = 0,
) -> None:
    """Fetch a small open model, serve it on loopback with llama.cpp, run COMMAND against it, and stop the server.

    COMMAND finds the server in OPENAI_BASE_URL, OPENAI_API_KEY and STATUSBAR_MODEL.
    """
    # Python's default for SIGTERM skips `finally` blocks, which would leave the server running.
    for name in {"SIGTERM", "SIGHUP"}.intersection(signal.Signals.__members__):
        signal.signal(signal.Signals[name], lambda number, _: sys.exit(128 + number))
    try:
        if model not in MODELS and not Path(model).is_file():
            raise LocalModelError(f"{model!r} is neither a GGUF file nor one of: {', '.join(MODELS)}.")
        program = find_program(llama_server)
        switches = {"enable_thinking": thinking}
        if model in MODELS:
            name, switches["reasons"] = model, MODELS[model].reasons
            options = [
                "--model",
                str(fetch(model, cache.expanduser(), program)),
                "--chat-template-file",
                str(MODELS[model].template),
            ]
        else:
            name, options = Path(model).stem, ["--model", model]
        options += ["--alias", name, "--jinja", "--chat-template-kwargs", json.dumps(switches)]
        options += ["--parallel", str(slots), "--ctx-size", str(slots * context), "--threads", str(threads or -1)]
        with serving(program, options, port) as url:
            print(f"Serving {name} at {url}", file=sys.stderr)
            status = _run(command, {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "local", "STATUSBAR_MODEL": name})
    except (LocalModelError, OSError) as error:
        sys.exit(str(error))
    raise typer.Exit(status)


def _run(command: list[str], variables: dict[str, str]) -> int:
    with subprocess.Popen(command, env=os.environ | variables) as process:
        try:
            return process.wait()
        except KeyboardInterrupt:
            return process.wait()  # The terminal sent it the same Ctrl-C.
        finally:
            process.terminate()
