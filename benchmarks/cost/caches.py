"""Each provider's prompt cache, as its documentation describes it. A run starts empty, and no entry expires.

Google promises no hit, so Gemini's rule is the best case. Anthropic's smallest hit is 512 to 4,096 tokens, by model.
DeepSeek's units at fixed intervals are left out, which overstates the cost of the arms that send only one bar.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from benchmarks.cost.arms import Prompt

_LOOKBACK = 20  # message endings that a breakpoint searches


class Use(NamedTuple):
    read: int
    written: int = 0  # only where writing has a price of its own


def size(prompt: Prompt) -> int:
    return sum(piece.tokens for piece in prompt)


def _shared(prompt: Prompt, other: Prompt) -> Prompt:
    if prompt[: len(other)] == other:
        return other
    pairs = enumerate(zip(prompt, other, strict=False))
    return prompt[: next((index for index, (one, another) in pairs if one != another), len(prompt))]


def no_cache(prompts: Sequence[Prompt]) -> Iterator[Use]:
    return (Use(0) for _ in prompts)


def any_prefix(prompts: Sequence[Prompt], minimum: int = 0, step: int = 1) -> Iterator[Use]:
    """The longest start shared with an earlier request is a hit."""
    for index, prompt in enumerate(prompts):
        hit = size(max((_shared(prompt, earlier) for earlier in prompts[:index]), key=len, default=()))
        yield Use(hit - hit % step if hit >= minimum else 0)


def breakpoints(prompts: Sequence[Prompt], minimum: int, marks: Callable[[Prompt], list[int]]) -> Iterator[Use]:
    """Only a start that ended at a breakpoint is kept. `marks` gives a request's breakpoints, as lengths in pieces."""
    kept: set[Prompt] = set()
    for prompt in prompts:
        ends = [end for end in marks(prompt) if size(prompt[:end]) >= minimum]
        hits = (prompt[:length] for end in ends for length in _searched(prompt, end) if prompt[:length] in kept)
        read = max(map(size, hits), default=0)
        yield Use(read, size(prompt[: max(ends, default=0)]) - read)
        kept.update(prompt[:end] for end in ends)


def _searched(prompt: Prompt, end: int) -> Iterator[int]:
    messages = 0
    while end and messages <= _LOOKBACK:
        yield end
        end -= 1
        messages += not prompt[end].bar  # a bar is part of its message


def at_the_end(prompt: Prompt) -> list[int]:
    return [len(prompt)]


def placed_by_hand(prompt: Prompt) -> list[int]:
    """The best that a caller can do: also after the system prompt's fixed part, and just before a trailing bar."""
    fixed = 2  # the tools and the first message
    keeps_old_bars = sum(piece.bar for piece in prompt) > 1
    if len(prompt) > fixed and prompt[fixed].bar and not keeps_old_bars:
        return [fixed]  # whatever follows a changing system prompt would be written and never read
    return [fixed, len(prompt) - (prompt[-1].bar and not keeps_old_bars)]


def whole_units(prompts: Sequence[Prompt]) -> Iterator[Use]:
    """A hit is a whole stored unit: an earlier request, or a start that two earlier requests shared."""
    units: set[Prompt] = set()
    for index, prompt in enumerate(prompts):
        yield Use(size(max((unit for unit in units if prompt[: len(unit)] == unit), key=len, default=())))
        units.update([prompt, *(_shared(prompt, earlier) for earlier in prompts[:index])])


class Rule(NamedTuple):
    model: str  # whose list price is used
    use: Callable[[Sequence[Prompt]], Iterator[Use]]


RULES = {
    "OpenAI, before GPT-5.6": Rule("gpt-5.4", lambda prompts: any_prefix(prompts, minimum=1024, step=128)),
    "OpenAI, GPT-5.6 and later": Rule("gpt-5.6-terra", lambda prompts: breakpoints(prompts, 1024, at_the_end)),
    "Anthropic, automatic": Rule("claude-sonnet-5-5", lambda prompts: breakpoints(prompts, 1024, at_the_end)),
    "Anthropic, markers by hand": Rule("claude-sonnet-5-5", lambda prompts: breakpoints(prompts, 1024, placed_by_hand)),
    "Gemini 3, implicit": Rule("gemini-3.8-flash", lambda prompts: any_prefix(prompts, minimum=4096)),
    "DeepSeek": Rule("deepseek-v4-pro", whole_units),
    "No cache": Rule("gpt-5.4", no_cache),
}
