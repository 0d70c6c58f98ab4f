"""The suite's tables, in Markdown, from its trials alone."""

import random
from collections.abc import Callable, Iterable, Sequence
from statistics import median, quantiles

from benchmarks.cost.arms import ARMS
from benchmarks.cost.trials import Trial
from statusbar.replay.text import counted

TARGET = 0.05
_RESAMPLES = 2000

Pairs = list[tuple[Trial, Trial]]  # each run without a bar, and under one arm


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [columns, ["---"] * len(columns), *rows])


def added_share(pairs: Pairs) -> float:
    return sum(with_bar.dollars for _, with_bar in pairs) / sum(bare.dollars for bare, _ in pairs) - 1


def break_even(pairs: Pairs) -> float:
    """How many thinking tokens each step must save to pay for the bars. Thinking is billed as output."""
    tokens = sum((with_bar.dollars - bare.dollars) / bare.dollars_per_thinking_token for bare, with_bar in pairs)
    return tokens / sum(bare.steps for bare, _ in pairs)


def _interval(pairs: Pairs, measure: Callable[[Pairs], float]) -> tuple[float, float]:
    rng = random.Random(0)
    cuts = quantiles([measure(rng.choices(pairs, k=len(pairs))) for _ in range(_RESAMPLES)], n=40)
    return cuts[0], cuts[-1]


def write_report(trials: Sequence[Trial]) -> str:
    groups: dict[tuple[str, str], list[Trial]] = {}
    for trial in trials:
        groups.setdefault((trial.rule, trial.arm), []).append(trial)
    rules = list(dict.fromkeys(trial.rule for trial in trials))
    pairs = {(rule, arm): list(zip(groups[rule, "none"], group, strict=True)) for (rule, arm), group in groups.items()}
    bare = groups[rules[0], "none"]
    runs = counted(len(bare), f"{bare[0].source} run")
    requests = counted(sum(trial.steps for trial in bare), "request")
    with_bars = [arm for arm in ARMS if arm != "none"]

    def money(rule: str, arm: str) -> str:
        group = groups[rule, arm]
        cached = sum(trial.cache_read_tokens for trial in group) / sum(trial.prompt_tokens for trial in group)
        dollars = f"${sum(trial.dollars for trial in group):.2f}"
        return f"{dollars if arm == 'none' else format(added_share(pairs[rule, arm]), '+.1%')} ({cached:.0%})"

    return "\n\n".join(
        [
            f"These figures are computed from {runs} with {requests}, and are not a real bill.\n"
            f"Tokens are counted with o200k_base, and prices are the list prices in {bare[0].price_source}.",
            "### Tokens\n\nThe tokens are summed over all requests, so a bar counts each time that it is sent.",
            table(
                ("Design", "Prompt tokens", "Tokens in bars", "Added to the prompts"),
                (_tokens(arm, pairs[rules[0], arm]) for arm in ARMS),
            ),
            "### Money\n\nEach row gives the bill with no bar under one provider's rules for caching, and then what "
            "each design adds to it.\nIn brackets is the share of the prompt tokens that is read from the cache.",
            table(
                ("Cache rules", "Priced as", *map(str.capitalize, ARMS.values())),
                ([rule, groups[rule, "none"][0].priced_as, *(money(rule, arm) for arm in ARMS)] for rule in rules),
            ),
            "### Break-even\n\nThinking is billed as output. A design pays for itself if it saves the model this many "
            "thinking tokens in each step.",
            table(
                ("Cache rules", *(ARMS[arm].capitalize() for arm in with_bars)),
                ([rule, *(f"{break_even(pairs[rule, arm]):,.0f}" for arm in with_bars)] for rule in rules),
            ),
            f"### Is our bar under {TARGET:.0%} of the bill?\n\nEach share is what our bar adds to the bill with no "
            "bar. The intervals come from resampling the runs.",
            table(
                (
                    "Cache rules",
                    "All runs (95% interval)",
                    "Target met",
                    "Median run",
                    "Worst run",
                    f"Runs under {TARGET:.0%}",
                ),
                ([rule, *_verdict(pairs[rule, "bar"])] for rule in rules),
            ),
            f'The next table groups the runs by the size of their requests, under the rules of "{rules[0]}".',
            table(
                ("Tokens in an average request", "Runs", "Our bar adds", "Thinking tokens a step to break even"),
                _by_size(pairs[rules[0], "bar"]),
            ),
        ]
    )


def _tokens(arm: str, pairs: Pairs) -> list[str]:
    bare, prompt = (sum(pair[side].prompt_tokens for pair in pairs) for side in (0, 1))
    return [ARMS[arm], f"{prompt:,}", f"{sum(trial.bar_tokens for _, trial in pairs):,}", f"{prompt / bare - 1:+.1%}"]


def _verdict(pairs: Pairs) -> list[str]:
    each = [added_share([pair]) for pair in pairs]
    low, high = _interval(pairs, added_share)
    return [
        f"{added_share(pairs):.1%} ({low:.1%} to {high:.1%})",
        "yes" if added_share(pairs) < TARGET else "no",
        f"{median(each):.1%}",
        f"{max(each):.1%}",
        f"{sum(share < TARGET for share in each)} of {len(each)}",
    ]


def _by_size(pairs: Pairs) -> Iterable[list[object]]:
    bands = {"under 2,000": (0, 2000), "2,000 to 10,000": (2000, 10_000), "over 10,000": (10_000, float("inf"))}
    for name, (low, high) in bands.items():
        if band := [pair for pair in pairs if low <= pair[0].prompt_tokens / pair[0].steps < high]:
            yield [name, len(band), f"{added_share(band):.1%}", f"{break_even(band):,.0f}"]
