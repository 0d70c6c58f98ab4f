"""How a worker notices that its store has lost data.

A store has a random id, and numbers and times its writes. A worker remembers the latest write that it has seen, and
each of its steps checks that the store still holds that one. Other workers may have written since a backup was
restored, so the number alone is no proof: the store keeps the times of its latest writes, and the time must match.

A worker that misses a write marks the loss in the store, with that write's time. The mark can be lost too, so a worker
that finds it goes on checking for the lost write. Accepting a loss records the present time in the store, and from then
on no worker checks for an earlier write.
"""

from typing import NamedTuple

from statusbar.stores.protocol import DataLost

KEPT_WRITES = 1024


class Write(NamedTuple):
    time: int = 0  # microseconds by the store's clock, and never less than the write before; 0 for no write
    number: int = 0
    store: str = ""


def data_lost(name: str) -> DataLost:
    """The error of a store that is marked. `name` starts the sentence, as in "The Redis store at localhost:6379"."""
    return DataLost(
        f"{name} has lost data, so its counts may be too low. "
        "To go on with what it holds now, run: statusbar store accept-loss"
    )
