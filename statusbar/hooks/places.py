"""Where the hooks' files are. Paths are strings, because importing pathlib would slow every event."""

import os

CONFIG = "statusbar.toml"


def state_folder() -> str:
    return os.path.join(_base("XDG_STATE_HOME", ".local/state"), "statusbar")


def user_config() -> str:
    return os.path.join(_base("XDG_CONFIG_HOME", ".config"), "statusbar", CONFIG)


def project_config(folder: str) -> str | None:
    """The nearest one in this folder or above it. A link into the middle of a project leads to that project's."""
    return _at_or_above(os.path.abspath(folder)) or _at_or_above(os.path.realpath(folder))


def _at_or_above(folder: str) -> str | None:
    while not os.path.lexists(path := os.path.join(folder, CONFIG)):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return path


def configs(folder: str) -> list[str]:
    """The files that apply in this folder: the project's, then the user's."""
    found = (project_config(folder), user_config())
    return list(dict.fromkeys(path for path in found if path and os.path.lexists(path)))


def is_same_project(project: str, folder: str) -> bool:
    """Whether one config serves both. With no config, whether the folder is the project's or inside it."""
    project, folder = (os.path.join(os.path.realpath(one), "") for one in (project, folder))
    configs = [_at_or_above(one) for one in (project, folder)]
    return configs[0] == configs[1] and (configs[0] is not None or folder.startswith(project))


def _base(variable: str, default: str) -> str:
    given = os.environ.get(variable, "")
    return given if os.path.isabs(given) else os.path.join(os.path.expanduser("~"), default)
