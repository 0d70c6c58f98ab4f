"""Running an installed hook as its agent would, so that a person can check it without a model."""

import json
import os
import subprocess
from tempfile import TemporaryDirectory

from statusbar.hooks import launcher
from statusbar.hooks.dialects import Dialect
from statusbar.hooks.overreach import REASON


def denies_a_test_call(line: str, dialect: Dialect) -> bool:
    """Ask the hook about a call to `statusbar allow`.

    A hook denies that call whatever the settings are, and before it opens a store, so no count is touched.
    """
    event = {
        "hook_event_name": dialect.event_for("before"),
        "session_id": "statusbar hooks status",
        "tool_name": dialect.shell,
        "tool_input": {"command": "statusbar allow"},
    }
    with TemporaryDirectory() as notes:
        env = os.environ | {"XDG_STATE_HOME": notes, "PATH": os.pathsep.join(launcher.lasting_path())}
        try:
            run = subprocess.run(
                line, shell=True, input=json.dumps(event), env=env, capture_output=True, text=True, timeout=60
            )
            return REASON in str(json.loads(run.stdout))
        except (OSError, ValueError, subprocess.SubprocessError):
            return False
