"""What all the conversations of one bar share."""

from collections.abc import Sequence

from statusbar.events import Reporter
from statusbar.projector.counts import Key
from statusbar.projector.render import Projector
from statusbar.settings import Settings
from statusbar.stores import Store, StoreError
from statusbar.stores.protocol import Charge, Counter
from statusbar.tracker.quotas import Catalogue, Series
from statusbar.tracker.rules import Rules
from statusbar.tracker.state import Readings
from statusbar.tracker.tally import Tally


class Services:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings = settings
        self.store = store
        self.catalogue = Catalogue(settings.quotas, settings.targets)
        self.rules = Rules(self.catalogue, settings.loops, settings.error_rules, settings.todo_tools, settings.language)
        self.projector = Projector(settings.language, settings.max_tokens, settings.refresh_every, settings.max_steps)
        self.reporter = Reporter(settings.on_event, settings.event_content)
        self.changes_with_time = bool(settings.rows) or any(series.live for series in self.catalogue.series.values())
        self.guarded: set[str] = set()  # the series that some guard charges
        self.latest_store_error: StoreError | None = None
        self.turned_away: dict[str, None] = {}  # signatures of recent calls refused for a reason other than a limit

    def own_rows(self) -> list[tuple[str, str]]:
        rows = []
        for make_row in self.settings.rows:
            if (row := make_row()) is not None:
                if not (isinstance(row, tuple) and len(row) == 2):
                    raise TypeError(f"a row must return (key, value) or None, but {make_row!r} returned {row!r}")
                rows.append((str(row[0]), str(row[1])))
        return rows

    def read_live(self, keys: Sequence[Key], tally: Tally, owner: str) -> Readings:
        # History does not say when a call was made, so a window that no guard charges has no number to show.
        live = [
            (key, series)
            for key in keys
            if (series := self.catalogue.series[key[0]]).live
            and (series.id in self.guarded or not series.window or not tally.tab(*key).calls)
        ]
        if not live:
            return {}
        charges = [
            Charge(counter_of(series, key[1], owner), series.quota.limit if series.quota else None)
            for key, series in live
        ]
        try:
            usage = self.store.usage(charges)
        except StoreError as error:
            self.reporter.report("store_error", reason=str(error))
            return dict.fromkeys(key for key, _ in live)
        # With no guard here nothing charges the store, but this conversation's own calls are certain.
        return {
            key: (int(used if series.id in self.guarded else max(used, tally.tab(*key).used)), opens_in)
            for (key, series), (used, opens_in) in zip(live, usage, strict=True)
        }


def counter_of(series: Series, target: str, owner: str) -> Counter:
    shared = series.quota is not None and series.quota.scope == "shared"
    return Counter(series.id, target, "" if shared else owner, series.window)
