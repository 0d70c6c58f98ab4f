"""The SQL that makes a PostgreSQL store in a schema, and the statement that runs its steps."""

import hashlib
from importlib.resources import files

VERSION = 1
_TABLES, _STEPS = (files(__package__).joinpath(f"postgres_{name}.sql").read_text() for name in ("tables", "steps"))
# The functions are named after their source, so that releases which share a layout each run their own.
_CODE = hashlib.sha256(_STEPS.encode()).hexdigest()[:12]

# It is sent whole, as one transaction, so a worker that stalls or dies cannot keep the lock or leave half a store.
_INSTALL = f"""
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL client_min_messages = error;
SET LOCAL lock_timeout = {{{{patience}}}};
SELECT pg_advisory_xact_lock({{{{lock}}}});
{_TABLES}
DO $install$ BEGIN
  IF NOT EXISTS (
    SELECT FROM pg_proc JOIN pg_namespace AS home ON home.oid = pronamespace
    WHERE nspname = '{{{{prefix}}}}' AND proname = 'statusbar_run_{_CODE}'
  ) THEN EXECUTE $steps${_STEPS}$steps$; END IF;
END $install$
"""


def call(prefix: str) -> bytes:
    """The statement for a step. It takes the milliseconds to wait for a lock, and the request."""
    return f'CALL "{prefix}".statusbar_run_{_CODE}($1, $2)'.encode()


def lock_of(prefix: str) -> int:
    """The advisory lock that writers under this prefix take."""
    return int.from_bytes(hashlib.sha256(f"agent-statusbar {prefix}".encode()).digest()[:7])


def install(prefix: str, patience: int, *, create: bool, lost: bool) -> bytes:
    """Make what is missing. A new store is made only with `create`, and is marked as having `lost` data if so told.

    The prefix needs no quoting, since an address lets it hold only letters, digits and a few plain marks.
    """
    words = {"patience": patience, "create": create, "lost": lost, "lock": lock_of(prefix), "format": VERSION}
    script = _INSTALL.replace(" store.", ' "{{prefix}}".')
    for word, value in (words | {"code": _CODE, "prefix": prefix}).items():
        script = script.replace("{{" + word + "}}", str(value))
    return script.encode()
