"""Joining a log's requests, and the responses that it kept, into runs."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from statusbar.apis.base import Api, Json
from statusbar.apis.content import parts_of
from statusbar.apis.sse import EventDecoder
from statusbar.logs.node import Node
from statusbar.replay.files import NotUnderstood
from statusbar.replay.readers.log import Usage
from statusbar.replay.recordings import Recording, item_of
from statusbar.tracker.digests import canonical, digest

_RESPONSE_KEYS = ("response", "response_body", "response_sse")


class Exchange(NamedTuple):
    request: Recording
    response: Any  # a body, a stream's text or events, or None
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
        self.digests = [""]  # one for each prefix of the history, without the bars, which vary between requests
        self.usage: dict[int, list[Usage]] = {}  # these two go by the number of messages before, without bars
        self.times: dict[int, float] = {}
        self.unanswered: list[Any] | None = None  # the last request's messages, while no response has followed

    def extend(self, messages: list[Any]) -> None:
        self.messages += messages
        for message in messages:
            item = item_of(self.request.api, message)
            if item.role != "bar":
                self.digests.append(digest(self.digests[-1] + canonical(item)))

    def answer(self, exchange: Exchange) -> tuple[str, ...]:
        """Adds the response, and returns the ids by which a later request may continue from it."""
        request, api, place = exchange.request.request, self.request.api, len(self.digests) - 1
        body = _whole(api, exchange.response)
        logged_at = exchange.entry.first("time", "timestamp", "ts").time
        if time := logged_at or Node(body, "").first("created", "created_at").time:
            self.times[place] = time
        if api_of_response(body) != api.name:
            return ()
        reply, billed = api.reply(request, body), api.billing.billed(request, body)
        if billed:
            url = exchange.entry.maybe("url").value or exchange.entry.maybe("request", "url").value
            self.usage.setdefault(place, []).extend(Usage.of(part, str(url or "")) for part in billed)
        self.request.request["model"] = self.request.model or api.billing.model(request, body)
        self.request.format, self.unanswered = "requests", None
        self.extend(reply.messages)
        return tuple(map(str, reply.held_as))

    def recording(self) -> Recording:
        api = self.request.api
        run = replace(self.request, request={**self.request.request, api.history_key: self.messages})
        held = bool(api.parent(run.request))  # the history then begins with a stand-in for what the provider holds
        if held and any(item_of(api, message).results for message in self.messages[:1]):
            why = "these results answer calls that only the provider holds; log the responses too"
            run.unread = [*run.unread, f"line {run.line}: {why}"]
        if self.usage or self.times:
            roles = (item_of(api, message).role for message in self.messages)
            places = [index for index, role in enumerate(roles, held) if role != "bar"]
            run.usage = {places[place]: usage for place, usage in self.usage.items() if place < len(places)}
            run.times = {places[place]: time for place, time in self.times.items() if place < len(places)}
        return run


class _Joiner:
    def __init__(self) -> None:
        self.runs: list[_Run] = []
        self._latest: _Run | None = None
        self._held_as: dict[str, _Run] = {}
        self._ending_in: dict[str, dict[_Run, None]] = {}
        self._ends: dict[_Run, set[str]] = {}

    def add(self, exchange: Exchange) -> None:
        run = self._latest = self._run_of(exchange)
        if isinstance(tenant := exchange.entry["tenant"].value, str):
            run.request.tenant = tenant
        asked = run.digests[-1]
        try:
            self._held_as.update(dict.fromkeys(run.answer(exchange), run))
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
            # An API's module trusts a response's shape, since a live one comes from the provider.
            where = f"{exchange.request.name}, line {exchange.request.line}"
            raise NotUnderstood(f"{where}: the response is not one of {run.request.api.name} ({error})") from error
        # The next request may hold the reply as it came, or in other words.
        for end in self._ends.get(run, ()):
            del self._ending_in[end][run]
        self._ends[run] = {asked, run.digests[-1]}
        for end in self._ends[run]:
            self._ending_in.setdefault(end, {})[run] = None

    def _run_of(self, exchange: Exchange) -> _Run:
        request, api, latest = exchange.request, exchange.request.api, self._latest
        if not exchange.asked:
            if (
                latest
                and latest.request.api is api
                and (latest.unanswered is not None or api.name != "openai_responses")
            ):
                return latest
            request.request.update(
                {key: exchange.response.get(key) for key in ("previous_response_id", "conversation")}
            )
        parent, messages = api.parent(request.request), api.messages(request.request)
        if run := self._held_as.get(parent or ""):
            if messages != run.unanswered:  # else it is a retry
                run.extend(messages)
            run.request.unread += request.unread
        else:
            fresh = _Run(request)
            fresh.digests[0] = canonical([parent, exchange.entry["conversation"].value])
            fresh.extend(messages)
            if run := self._continued_by(fresh):
                run.request = replace(request, line=run.request.line, format="requests")
                run.messages, run.digests = fresh.messages, fresh.digests
            else:
                self.runs.append(run := fresh)
        run.unanswered = messages
        return run

    def _continued_by(self, fresh: _Run) -> _Run | None:
        for end in reversed(fresh.digests):
            for run in self._ending_in.get(end, ()):
                # Nobody retries a first request that was answered, so this is another conversation that begins alike.
                if end != fresh.digests[-1] or run.unanswered is not None or fresh.request.has_calls():
                    return run
                break
        return None


def join_exchanges(exchanges: Iterable[Exchange]) -> list[Recording]:
    """A request joins the run whose history it extends, or whose response it names, whatever lies between them."""
    joiner = _Joiner()
    for exchange in exchanges:
        joiner.add(exchange)
    return [run.recording() for run in joiner.runs]


def _whole(api: Api, response: Any) -> Json:
    if not isinstance(response, str | list):
        return response if isinstance(response, dict) else {}
    if isinstance(response, str):
        response = EventDecoder().feed(f"{response}\n\n".encode(errors="replace"))
    reader = api.stream_reader()
    for event in parts_of(response):
        reader.feed(event)
    return reader.body() if reader.ended else {}
