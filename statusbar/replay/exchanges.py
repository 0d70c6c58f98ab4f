"""Joining a log's requests, and the responses that it kept, into runs."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from statusbar.apis.base import Api, Json
from statusbar.apis.content import parts_of
from statusbar.apis.sse import EventDecoder
from statusbar.ledger.history import read_message
from statusbar.replay.files import NotUnderstood
from statusbar.replay.readers.log import Usage
from statusbar.replay.readers.node import Node
from statusbar.replay.recordings import Recording
from statusbar.tracker.digests import canonical, digest

_RESPONSE_KEYS = ("response", "response_body", "response_sse")


class Exchange(NamedTuple):
    request: Recording
    response: Any  # a body, the text of a stream, or None
    entry: Node  # all that the log has on it
    asked: bool = True  # False for a response on a line of its own


def response_in(entry: Any) -> Any:
    if not isinstance(entry, dict) or api_of_response(entry):
        return entry if isinstance(entry, dict) else None
    found = next((entry[key] for key in _RESPONSE_KEYS if entry.get(key)), None)
    return found["body"] if isinstance(found, dict) and "body" in found else found


def api_of_response(body: Any) -> str | None:
    if not isinstance(body, dict):
        return None
    if body.get("object") == "response" or (isinstance(body.get("output"), list) and "id" in body):
        return "openai_responses"
    if body.get("type") == "message" and "stop_reason" in body and "usage" in body:
        return "anthropic"
    return "openai_chat" if "choices" in body else "gemini" if "candidates" in body else None


class _Run:
    def __init__(self, request: Recording) -> None:
        self.request = request
        self.messages: list[Any] = []
        self.size = 0  # how many messages are not bars. Bars come and go, so this is what places are counted in.
        self.usage: dict[int, list[Usage]] = {}
        self.times: dict[int, float] = {}
        self.unanswered: list[Any] | None = None  # the last messages, if no response followed them

    def extend(self, messages: list[Any]) -> None:
        self.messages += messages
        self.size += sum(read_message(self.request.api, message)[0].role != "bar" for message in messages)

    def recording(self) -> Recording:
        api = self.request.api
        run = replace(self.request, request={**self.request.request, api.history_key: self.messages})
        if self.usage or self.times:
            places = [
                index for index, message in enumerate(run.history()) if read_message(api, message)[0].role != "bar"
            ]
            places = places[bool(api.parent(run.request)) :]
            run.usage = {places[place]: usage for place, usage in self.usage.items() if place < len(places)}
            run.times = {places[place]: time for place, time in self.times.items() if place < len(places)}
        return run


def join_exchanges(exchanges: Iterable[Exchange]) -> list[Recording]:
    """A request joins the run whose history it extends, or whose response it names, whatever lies between them."""
    runs: list[_Run] = []
    ending_in: dict[str, _Run] = {}
    held_as: dict[str, _Run] = {}
    latest: _Run | None = None
    for exchange in exchanges:
        request, api = exchange.request, exchange.request.api
        if not exchange.asked:
            request.request.update(
                {key: exchange.response.get(key) for key in ("previous_response_id", "conversation")}
            )
        parent, messages = api.parent(request.request), api.messages(request.request)
        if (
            not exchange.asked
            and latest
            and latest.request.api is api
            and (latest.unanswered is not None or api.name != "openai_responses")
        ):
            run = latest
        elif parent in held_as:
            run = held_as[parent]
            if messages != run.unanswered:  # else it is a retry
                run.extend(messages)
            run.request.unread += request.unread
        else:
            prefixes = _prefix_digests(request)
            known = next((prefix for prefix in reversed(prefixes) if prefix in ending_in), None) if messages else None
            if known is None:
                runs.append(run := _Run(request))
            else:
                run = ending_in.pop(known)
                run.request = replace(request, line=run.request.line, format="requests")
            run.messages, run.size = list(messages), len(prefixes) - 1 - bool(parent)
            ending_in[prefixes[-1]] = run
        latest, run.unanswered = run, messages
        if isinstance(tenant := exchange.entry["tenant"].value, str):
            run.request.tenant = tenant
        held_as.update(dict.fromkeys(_answer(run, exchange), run))
    return [run.recording() for run in runs]


def _answer(run: _Run, exchange: Exchange) -> tuple[str, ...]:
    """Adds the response to the run, and returns the ids by which a later request may continue from it."""
    request, api = exchange.request.request, run.request.api
    time = exchange.entry.first("time", "timestamp", "ts").time
    held_as: tuple[str, ...] = ()
    try:
        body = _whole(api, exchange.response)
        if api_of_response(body) == api.name:
            reply, usage = api.reply(request, body), api.usage(body)
            held_as, model = reply.held_as, api.model(request, body)
            time = time or Node(body, "").first("created", "created_at").time
            if usage.reported:
                spent = Usage(
                    int(usage.input), int(usage.output), int(usage.cached), int(usage.cache_write), model=model
                )
                run.usage.setdefault(run.size, []).append(spent)
            run.request.request["model"] = run.request.model or model
            run.request.format, run.unanswered = "requests", None
        else:
            reply = None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        # An API's module trusts a response's shape, since a live one comes from the provider.
        where = f"{exchange.request.name}, line {exchange.request.line}"
        raise NotUnderstood(f"{where}: the response is not one of {api.name} ({error})") from error
    if time:
        run.times[run.size] = time
    if reply:
        run.extend(reply.messages)
    return held_as


def _whole(api: Api, response: Any) -> Json:
    if not isinstance(response, str | list):
        return response if isinstance(response, dict) else {}
    if isinstance(response, str):
        response = EventDecoder().feed(f"{response}\n\n".encode(errors="replace"))
    reader = api.stream_reader()
    for event in parts_of(response):
        reader.feed(event)
    return reader.body() if reader.ended else {}


def _prefix_digests(request: Recording) -> list[str]:
    """Of items, not messages, since bars and cache markers come and go between requests."""
    digests = [""]
    for message in request.history():
        item, _ = read_message(request.api, message)
        if item.role != "bar":
            digests.append(digest(digests[-1] + canonical(item)))
    return digests
