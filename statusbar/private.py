"""Making files and folders that only their owner can read. One that exists already keeps its mode."""

import os


def opener(path: "str | os.PathLike[str]", flags: int) -> int:
    """For the `opener` parameter of `open`."""
    return os.open(path, flags, 0o600)


def make_file(path: str) -> None:
    """An empty file, for a library that would make it readable by all. SQLite gives its logs the file's own mode."""
    if not os.path.exists(path):  # closing a file releases every lock that this process holds on it
        os.close(opener(path, os.O_CREAT | os.O_WRONLY))


def make_folder(path: "str | os.PathLike[str]") -> None:
    """`os.makedirs` gives its mode to the last folder alone."""
    path = os.path.abspath(path)
    if not os.path.exists(parent := os.path.dirname(path)) and parent != path:
        make_folder(parent)
    os.makedirs(path, mode=0o700, exist_ok=True)
