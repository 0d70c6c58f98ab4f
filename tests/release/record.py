"""Records what a release did, into saved/. The tests beside this file hold every later version to it.

    git worktree add ../release 04a349a
    python -m tests.release.record 04a349a ../release [PART ...]

Run it only to add a case or a release. A test that fails is never cured by recording again. The part `bars` needs the
recorded runs, and `frameworks` needs the newest environment of .ci/stacks.
"""

import pkgutil
import subprocess
import sys

from tests.release.checkout import FIRST, SECOND, Release, call_on, since

# Each part's function, and the first release on which its module can be imported and run.
PARTS = {
    "bars": ("bars:record", FIRST),
    "outputs": ("outputs:record", FIRST),
    "programs": ("programs:record", FIRST),
    "proxy": ("proxy:record", FIRST),
    "stores": ("stores:record", FIRST),
    "surface": ("surface:record", FIRST),
    "hooks": ("hooks:record", SECOND),
    "journals": ("journals:record", SECOND),
    "recordings": ("proxy:record_logs", SECOND),
    "refusals": ("refusals:record", SECOND),
    "frameworks": ("surface:record_frameworks", SECOND),
}


def record(part, commit):
    pkgutil.resolve_name(f"tests.release.{PARTS[part][0]}")(Release(commit))


if __name__ == "__main__":
    from tests.release import record as this  # the other process finds the function by its module's name

    commit, checkout, *chosen = sys.argv[1:]
    if not subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=checkout, text=True).startswith(commit):
        sys.exit(f"{checkout} is not at {commit}")
    Release(commit).folder.mkdir(exist_ok=True)
    for part in chosen or [part for part, (_, first) in PARTS.items() if commit in since(first)]:
        call_on(checkout, this.record, part, commit)
