"""Reading a model's answer, and measuring the thinking that led to it."""

import re
from dataclasses import dataclass

from openai.types.chat import ChatCompletion

from statusbar.tokens import count_tokens

_MARKED = re.compile(
    r"(?:\banswer[*\s]*(?::|is\b:?)|\\boxed\{(?:\\text\{)?)[\s*`\"'$<]*(?!\\boxed)(\w+(?:\.\d+)?)", re.I
)
_BARE = re.compile(r"[\s*`\"'$]*(\w+)[\s*`\"'.]*")
_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


@dataclass(frozen=True)
class Reply:
    reasoning: str
    text: str


def split_reply(completion: ChatCompletion) -> Reply:
    """Separate reasoning from visible text, whether the server sends it in a field or in <think> tags."""
    message = completion.choices[0].message
    text = message.content or ""
    extra = message.model_extra or {}
    if reasoning := extra.get("reasoning_content") or extra.get("reasoning"):
        return Reply(str(reasoning), text)
    if "</think>" in text or text.lstrip().startswith("<think>"):
        reasoning, _, text = text.partition("</think>")
        return Reply(reasoning.replace("<think>", "").strip(), text.strip())
    return Reply("", text)


def read_answer(text: str) -> str | None:
    """The last value marked as the answer, or a reply of one word. Nothing is fished out of prose."""
    match = _find_answer(text)
    if match is None:
        return None
    value = re.sub(r"\.0+$", "", match[1].lower())
    return str(_NUMBER_WORDS.index(value)) if value in _NUMBER_WORDS else value


def measure_thinking(completion: ChatCompletion) -> tuple[int, str]:
    """Thinking tokens, and the best source that this reply offers for them."""
    details = completion.usage.completion_tokens_details if completion.usage else None
    if details and details.reasoning_tokens:
        return details.reasoning_tokens, "usage field"
    reply = split_reply(completion)
    if reply.reasoning:
        return count_tokens(reply.reasoning), "reasoning text (o200k_base)"
    match = _find_answer(reply.text)
    return count_tokens(reply.text[: match.start()] if match else reply.text), "text before the answer (o200k_base)"


def _find_answer(text: str) -> re.Match[str] | None:
    marked = list(_MARKED.finditer(text))
    return marked[-1] if marked else _BARE.fullmatch(text)
