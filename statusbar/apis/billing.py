"""What a budget needs to know of one billed route: what a request may cost, how to cap it, and what it did cost."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from statusbar.apis.content import parts_of
from statusbar.apis.usage import context_in, count_in, text_in
from statusbar.prices import Billed


class Terms(NamedTuple):
    """What a request says of its own cost, apart from the length of its prompt."""

    model: str = ""
    cap: int | None = None  # its own limit on the tokens of one reply, reasoning included; 0 if it generates none
    least: int = 1  # the lowest cap that the API accepts with the request's other settings
    replies: int = 1  # how many replies it asks for
    context: Mapping[str, str] = MappingProxyType({})  # selects a price, as a service tier does
    hidden: int = 0  # the tokens that the provider adds to the prompt
    resumes: bool = False  # it continues a turn that the provider paused
    fees: Mapping[str, int | float] = MappingProxyType({})  # the most units other than tokens that it is billed for


class Billing(ABC):
    """Every method takes wire-form JSON and leaves its input unchanged."""

    rereads_reasoning = True  # a reply's hidden reasoning may be billed again, as part of the next prompt

    @abstractmethod
    def terms(self, request: Mapping[str, Any]) -> Terms:
        """Never raises: a field that is malformed is the provider's to reject."""

    @abstractmethod
    def capped(self, request: Mapping[str, Any], cap: int, provider: str) -> dict[str, Any]:
        """The request, with each reply limited to `cap` tokens. The cap is at least `terms(request).least`."""

    @abstractmethod
    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        """What the reply says was used, in one part for each model that worked on it. Empty if it does not say."""

    def pause_token(self, body: Mapping[str, Any]) -> str:
        """What a request must carry to continue this reply's turn, if the provider has paused it."""
        return ""

    def resume_token(self, request: Mapping[str, Any]) -> str:
        """That token, where a request carries one."""
        return ""

    def stated(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        """A framework's adapter describes its reply as a body of some API, whose usage has no place for much that is
        billed. It may add "billed": [{"model": ..., "units": {...}, "context": {...}}], with the fields of `Billed`,
        and that is then taken in place of the usage. No provider sends this field.
        """
        stated = []
        for part in parts_of(body.get("billed")):
            if units := part.get("units"):
                counts = {name: units[name] for name in units if count_in(units, name)} if type(units) is dict else {}
                given = part.get("context")
                context = context_in(tuple(given), given) if isinstance(given, dict) else {}
                model = text_in("model", part) or self.model(request, body)
                units = {"input_tokens": 0, "output_tokens": 0, **counts}
                stated.append(Billed(model, units, {**self.terms(request).context, **context}))
        return stated

    def model(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> str:
        """The model that answered, which an alias or a fallback makes differ from the one asked for. May be ""."""
        return text_in("model", body, request)
