"""Reading a model's answer, and measuring the thinking that led to it."""

import re
from dataclasses import dataclass
from typing import Any

from openai.types import CompletionUsage
from openai.types.chat import ChatCompletion

from benchmarks.model.trials import Trial
from statusbar.tokens import count_tokens

_MARKED = re.compile(
    r"(?:\banswer[*\s]*(?::|is\b:?)|\\boxed\{(?:\\text\{)?)[\s*`\"'$<]*(?!\\boxed)(\w+(?:\.\d+)?)", re.I
)
_ASIDE = re.compile(r"answer[*\s]*is (?!(?:yes|no)\b)[a-z]", re.I)
_BARE = re.compile(r"[\s*`\"'$]*(\w+)[\s*`\"'.]*")
_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


@dataclass(frozen=True)
class Reply:
    reasoning: str
    text: str


def split_reply(completion: ChatCompletion) -> Reply:
    """Separate reasoning from visible text, whether the server sends it in a field or in <think> tags."""
    message = completion.choices[0].message
    text: Any = message.content or ""
    if isinstance(text, list):  # Mistral sends parts, though the SDK's type says text.
        return Reply("".join(_text_of(part.get("thinking", "")) for part in text), _text_of(text))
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


def score_answer(trial: Trial, question: str, completion: ChatCompletion) -> None:
    """Against `trial.expected`."""
    reply = split_reply(completion)
    answer = None if trial.cut_off else read_answer(reply.text)
    trial.transcript = [f"user: {question}", f"thinking: {reply.reasoning}", f"model: {reply.text}"]
    trial.answer = answer or ""
    trial.unreadable = answer is None and not trial.cut_off
    trial.correct = answer == trial.expected


def uncounted_output(usage: CompletionUsage) -> int:
    """Some providers bill thinking in the total, but leave it out of `completion_tokens`."""
    return max(0, (usage.total_tokens or 0) - usage.prompt_tokens - (usage.completion_tokens or 0))


def measure_thinking(completion: ChatCompletion) -> tuple[int, str]:
    """Thinking tokens, and the best source that this reply offers for them."""
    if usage := completion.usage:
        if (details := usage.completion_tokens_details) and details.reasoning_tokens:
            return details.reasoning_tokens, "usage field"
        if uncounted := uncounted_output(usage):
            return uncounted, "usage field (the total, less prompt and completion)"
    reply = split_reply(completion)
    if reply.reasoning:
        return count_tokens(reply.reasoning), "reasoning text (o200k_base)"
    match = _find_answer(reply.text)
    return count_tokens(reply.text[: match.start()] if match else reply.text), "text before the answer (o200k_base)"


def _find_answer(text: str) -> re.Match[str] | None:
    marked = list(_MARKED.finditer(text))
    # "This answer is based on the bar" does not replace the answer before it.
    firm = [match for match in marked if not _ASIDE.match(match[0]) or match[1].lower() in _NUMBER_WORDS]
    return (firm or marked)[-1] if marked else _BARE.fullmatch(text)


def _text_of(content: str | list[dict[str, Any]]) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
