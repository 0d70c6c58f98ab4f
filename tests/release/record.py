"""Records what the first release did, into saved/. The tests beside this file hold every later version to it.

    git worktree add ../release 5bda4a5
    python -m tests.release.record ../release ../shared/data [PART ...]

Run it only to add a case, and only on that commit. A test that fails is never cured by recording again.
"""

import sys

from tests.release import bars, outputs, proxy, stores, surface
from tests.release.checkout import call_on

if __name__ == "__main__":
    checkout, data, *chosen = sys.argv[1:]
    parts = {
        "bars": (bars.record, data),
        "outputs": (outputs.record,),
        "proxy": (proxy.record,),
        "stores": (stores.record,),
        "surface": (surface.record,),
    }
    for part in chosen or parts:
        call_on(checkout, *parts[part])
