"""Telling a budget of tokens or dollars what the agent's transcripts say was used.

What each request has been charged is stored under its id, in the same write as the charge. That write fails if another
hook has written first, so a request is counted once, however often and by whichever hook its lines are read.
"""

import json
import os
import time
from typing import NamedTuple

from statusbar import Conversation, StoreError
from statusbar.conversation.agent import Agent
from statusbar.conversation.metering import dollars
from statusbar.hooks.answers import Answer
from statusbar.hooks.event import HookEvent
from statusbar.hooks.price_list import PriceList
from statusbar.hooks.transcripts import READERS, Transcripts
from statusbar.logs.usage import tokens_of
from statusbar.tracker.amounts import read_amount
from statusbar.tracker.events import Spent

_LEDGER = "transcripts"
_WORTH_A_WRITE = 100_000  # fewer bytes than this, with no usage, are cheaper to read again than to bookmark
_LATEST = 3  # the requests from which the next one's cost is foreseen
_FILE_WAIT = 0.5  # seconds; Claude Code writes its transcript a moment late
_NOT_RUN = "Not run: the budget cannot be checked, because {}. Tell the user."


class Metered(NamedTuple):
    faults: list[str]  # for the user
    answer: Answer | None = None  # a denial that replaces the event's usual answer


def meter(chat: Conversation, event: HookEvent) -> Metered:
    agent, title = chat._agent, event.dialect.agent.title
    agent.reads_usage = True
    path = event.fields.get("transcript_path")
    if not (path and isinstance(path, str)):
        return _without_usage(agent, event, f"{title} names no transcript")
    if event.moment not in ("start", "prompt") and not _appears(path):
        return _without_usage(agent, event, f"{title} has written no transcript")
    prices = PriceList()
    try:
        with agent.journal.lock:
            read, is_silent = agent.journal.transact(lambda: _charge(agent, event, path, prices))
    except StoreError as error:
        agent.store_failed(error)
        return Metered([])
    except OSError as error:
        return _without_usage(agent, event, f"{title}'s transcript cannot be read ({error.strerror})")
    if is_silent:
        return _without_usage(agent, event, f"{title}'s transcript gives no usage")
    return Metered([read.fault] if read.fault else [])


def _appears(path: str) -> bool:
    deadline = time.monotonic() + _FILE_WAIT
    while not os.path.exists(path) and time.monotonic() < deadline:
        time.sleep(0.02)
    return os.path.exists(path)


def _without_usage(agent: Agent, event: HookEvent, cause: str) -> Metered:
    enforces = agent.runtime.settings.mode == "enforce"
    fault = (
        f"{cause}, so the budget's tokens and usd cannot be counted{', and every call is refused' * enforces}. "
        "Replace them with `steps` in statusbar.toml, or run the agent through `statusbar proxy`."
    )
    return Metered([fault], Answer(deny=_NOT_RUN.format(cause)) if enforces and event.moment == "before" else None)


def _charge(agent: Agent, event: HookEvent, path: str, prices: PriceList) -> tuple[Transcripts, bool]:
    """Charge the new usage. The journal runs this again if another hook has written first.

    The second result is True if the model has made calls although the transcript has never given any usage.
    """
    journal, budget = agent.journal, agent.runtime.settings.budget
    ledger = json.loads(journal.lookup([_LEDGER])[0] or "{}")
    is_priced = bool(budget and budget.usd)
    # When dollars join a budget of tokens, the earlier requests are read again for their price.
    read = READERS[event.dialect.agent.name](ledger["files"] if ledger.get("priced") == is_priced else {})
    read.read(path)

    costs: dict[str, Spent] = {}
    for id, parts in read.requests:
        key, tokens = f"usage {id}", sum(map(tokens_of, parts))
        if tokens > costs.get(key, Spent()).tokens:
            costs[key] = Spent(0, tokens, *dollars(agent, parts, prices.price, "Budget in tokens."), is_request=True)
    charges = []
    for (key, cost), charged in zip(costs.items(), journal.lookup(list(costs)), strict=True):
        tokens, usd = map(int, (charged or "0 0").split())
        if cost.tokens > tokens or (cost.usd and not usd):
            journal.values[key] = f"{max(cost.tokens, tokens)} {max(cost.usd, usd)}"
            more = cost._replace(tokens=max(cost.tokens - tokens, 0), usd=max(cost.usd - usd, 0))
            charges.append(more._replace(is_request=not charged))
    # A long transcript that is read for the first time must not leave thousands of events for each later hook to fold.
    for charge in [*([_sum(charges[:-_LATEST])] if charges[:-_LATEST] else ()), *charges[-_LATEST:]]:
        agent.add(charge)

    used, (tokens, stated_usd) = journal.totals.spending.used, read.stated
    if is_short := tokens > used.tokens:  # the agent's own total includes requests such as a compaction
        usd = max((read_amount(stated_usd) or 0) - used.usd, 0) if is_priced else 0
        agent.add(Spent(0, tokens - used.tokens, usd))

    is_silent = (read.has_results or ledger.get("silent", False)) and not journal.totals.spending.used.tokens
    if charges or is_short or read.fault or read.bytes_read > _WORTH_A_WRITE or is_silent > ledger.get("silent", False):
        journal.values[_LEDGER] = json.dumps({"priced": is_priced, "silent": is_silent, "files": read.bookmarks})
    return read, is_silent


def _sum(charges: list[Spent]) -> Spent:
    tokens, usd = sum(one.tokens for one in charges), sum(one.usd for one in charges)
    return Spent(0, tokens, usd, any(one.estimated for one in charges))
