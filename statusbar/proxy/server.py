"""Running the application under uvicorn, in one process or several."""

import gc
import json
import logging
import os
import time
from dataclasses import asdict
from functools import lru_cache

import uvicorn
from starlette.applications import Starlette

from statusbar.proxy.app import create_app
from statusbar.proxy.options import Options

_OPTIONS = "STATUSBAR_PROXY_OPTIONS"  # how worker processes learn them
SHUTDOWN_SECONDS = 30
_ABOUT_WEBSOCKETS = ("Unsupported upgrade request", "No supported WebSocket library")


@lru_cache(maxsize=1)
def _local_time(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


class _LogLine(logging.Formatter):
    """Writes "TIME LEVEL MESSAGE" as the standard formatter would, but works out the time only once a second."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{_local_time(int(record.created))},{int(record.msecs):03} {record.levelname} {record.message}"


def worker_app() -> Starlette:
    # Every request logs a line, so records leave out what no line shows. The logging HOWTO gives these switches.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    handler.setFormatter(_LogLine())
    log = logging.getLogger("statusbar")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # The application answers a WebSocket's handshake itself, so uvicorn's advice to install a library is wrong.
    logging.getLogger("uvicorn.error").addFilter(lambda record: not str(record.msg).startswith(_ABOUT_WEBSOCKETS))
    app = create_app(Options(**json.loads(os.environ[_OPTIONS])))
    calm_collector()
    return app


def calm_collector() -> None:
    """Make the garbage collector run rarely. By default it takes a tenth of the time under load, and stalls streams."""
    gc.freeze()
    gc.set_threshold(50_000)


def serve(options: Options, host: str, port: int, workers: int) -> None:
    os.environ[_OPTIONS] = json.dumps(asdict(options))
    run(f"{__name__}:worker_app", host, port, workers)


def run(factory: str, host: str, port: int, workers: int = 1) -> None:
    uvicorn.run(
        factory,
        factory=True,
        host=host,
        port=port,
        workers=workers,
        access_log=False,  # it would print query strings, which can hold a key
        server_header=False,  # the upstream's are passed through
        date_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=75,  # longer than clients keep an idle connection, so that they close it first
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
