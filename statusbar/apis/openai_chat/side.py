"""What OpenAI's routes beside Chat Completions and Responses may cost, and what they did cost."""

from collections.abc import Mapping
from typing import Any

from statusbar.apis import api_named
from statusbar.apis.base import Json
from statusbar.apis.billing import Terms
from statusbar.apis.content import entries_of, field_of
from statusbar.apis.forms import FILE_SIZES
from statusbar.apis.openai_chat.billing import BILLING
from statusbar.apis.side import SideRoute, uncappable
from statusbar.apis.usage import Units, count_in, extracted, lowered, text_in, with_counts, with_fees
from statusbar.prices import Billed

_DEFAULT_COMPLETION = 16  # tokens
_IMAGE_IN = 5000  # tokens, as for an image in any other request
# The tokens of one image that is made, with room for sizes beyond the standard ones.
_IMAGE_OUT, _BEST_IMAGE_OUT, _PARTIAL_IMAGE = {"low": 1000, "medium": 4000}, 16_000, 100
_SPOKEN_CHARACTER = 2  # tokens of audio
_BYTES_A_SECOND = 4000  # of well-compressed speech, so the length of other recordings is overestimated
_HEARD_SECOND, _WRITTEN_SECOND = 20, 8  # tokens
_DECISION = 1000  # tokens of output


def _billed(units: Units, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
    return [Billed(text_in("model", body, request), units)] if units else []


def _tokens(flavor: str, body: Mapping[str, Any]) -> Units:
    return extracted("openai", flavor, {"usage": with_counts(body.get("usage"), "input_tokens", "output_tokens")})


class Completions(SideRoute):
    def terms(self, request: Mapping[str, Any]) -> Terms:
        prompts = entries_of(request, "prompt")
        each = max(count_in(request, "n") or 1, count_in(request, "best_of") or 1)
        is_one = not prompts or isinstance(prompts[0], int)  # a list of numbers is the tokens of one prompt
        cap = count_in(request, "max_tokens")
        return Terms(text_in("model", request), cap, replies=each * (1 if is_one else len(prompts)))

    def capped(self, request: Mapping[str, Any], cap: int, provider: str) -> dict[str, Any]:
        """OpenAI's default is short, and a cap must not raise it. Servers that copy the API may have no default."""
        has_default = "max_tokens" not in request and (".openai.com" in provider or ".azure.com" in provider)
        return lowered(request, "max_tokens", min(cap, _DEFAULT_COMPLETION) if has_default else cap)

    def with_usage(self, request: Json) -> Json:
        return api_named("openai_chat").with_usage(request)

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        return BILLING.billed(request, body)


class Embeddings(SideRoute):
    def terms(self, request: Mapping[str, Any]) -> Terms:
        return uncappable(text_in("model", request), 0)

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        return _billed(extracted("openai", "embeddings", body), request, body)


class Images(SideRoute):
    def terms(self, request: Mapping[str, Any]) -> Terms:
        output = _IMAGE_OUT.get(text_in("quality", request), _BEST_IMAGE_OUT)
        return uncappable(
            text_in("model", request),
            output + _PARTIAL_IMAGE * (count_in(request, "partial_images") or 0),
            replies=count_in(request, "n") or 1,
            hidden=_IMAGE_IN * len(entries_of(request, FILE_SIZES) or entries_of(request, "images")),
        )

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        units = _tokens("images", body)
        if units and not field_of(body["usage"], "output_tokens_details"):  # then all of the output is the image
            units = with_fees(units, output_image_tokens=int(units["output_tokens"]))
        return _billed(units, request, body)


class Speech(SideRoute):
    """The older models are billed by the character. The newer are billed by tokens, which only a stream reports."""

    def terms(self, request: Mapping[str, Any]) -> Terms:
        model, characters = text_in("model", request), len(text_in("input", request))
        if "tts-1" in model:
            return uncappable(model, 0, fees={"input_characters": characters})
        return uncappable(model, _SPOKEN_CHARACTER * characters)

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        return _billed(_tokens("responses", body) or dict(self.terms(request).fees), request, body)


class Transcriptions(SideRoute):
    """Some models are billed by the second, and others by tokens."""

    def terms(self, request: Mapping[str, Any]) -> Terms:
        model, sizes = text_in("model", request), entries_of(request, FILE_SIZES)
        seconds = sum(size for size in sizes if isinstance(size, int)) // _BYTES_A_SECOND + 1
        if "whisper" in model:
            return uncappable(model, 0, fees=_duration(seconds))
        return uncappable(model, _WRITTEN_SECOND * seconds, hidden=_HEARD_SECOND * seconds, fees=_duration(seconds))

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        if units := _tokens("responses", body):
            heard = count_in(body, "usage", "input_token_details", "audio_tokens")
            return _billed(with_fees(units, input_audio_tokens=heard), request, body)
        seconds = field_of(body.get("usage"), "seconds") or body.get("duration")
        return _billed(_duration(seconds) if isinstance(seconds, int | float) else {}, request, body)


class Decisions(SideRoute):
    """Gemini has a route of the same name, and names its counts in another way."""

    def terms(self, request: Mapping[str, Any]) -> Terms:
        return uncappable(text_in("model", request).removeprefix("models/"), _DECISION)

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        return _billed(_tokens("responses", body) or extracted("google", "decisions", body), request, body)


def _duration(seconds: float) -> Units:
    return {"audio_seconds": seconds, "input_audio_seconds": seconds}
