"""Each function checks one group of the core's promises against the recorded runs."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from statistics import median

from benchmarks.checks import Check
from benchmarks.recorded.runs import Json, Run
from statusbar import StatusBar, classify
from statusbar.apis.content import text_of
from statusbar.projector.tags import split_bar
from statusbar.projector.text import name
from statusbar.tokens import count_tokens


def _all_of(name: str, passed: list[bool]) -> Check:
    return Check(name, f"{sum(passed)}/{len(passed)}", "all", bool(passed) and all(passed))


def _share(name: str, hits: list[bool], target: str, low: float = 0, high: float = 1) -> Check:
    if not hits:
        return Check(name, "no examples", target, False)
    share = sum(hits) / len(hits)
    return Check(name, f"{sum(hits)}/{len(hits)} ({share:.1%})", target, low <= share <= high)


def _projected_whole(runs: list[Run]) -> list[str]:
    return [json.dumps(StatusBar().project({"model": "recorded", "messages": run.messages})) for run in runs]


def exactness(runs: list[Run]) -> list[Check]:
    counts, prefixes, untouched, stepwise = [], [], [], []
    for run in runs:
        bar, before = StatusBar(), deepcopy(run.messages)
        sent: list[Json] = []
        for request in run.requests():
            projected = bar.project(request)
            if sent:
                prefixes.append(json.dumps(projected["messages"][: len(sent)]) == json.dumps(sent))
            sent = projected["messages"]
        stepwise.append(json.dumps(projected))
        counts.append(bar.state(request).calls == run.facts["calls_per_tool"])
        untouched.append(run.messages == before)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as new_process:
        rebuilt = new_process.submit(_projected_whole, runs).result()
    return [
        _all_of("Runs with exact counts", counts),
        _all_of("Requests that extend the one before", prefixes),
        _all_of(
            "Runs with the same bytes from a new process", [a == b for a, b in zip(stepwise, rebuilt, strict=True)]
        ),
        _all_of("Runs with the caller's objects unchanged", untouched),
    ]


def _tokens(message: Json) -> int:
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    return count_tokens(text_of(message.get("content"))) + sum(
        count_tokens(f["name"] + f["arguments"]) for f in functions
    )


def sizes(runs: list[Run]) -> list[Check]:
    after_results, added, original = [], 0, 0
    for run in runs:
        projected = StatusBar().project({"messages": run.messages})["messages"]
        for before, after in zip(run.messages, projected, strict=True):
            tokens = _tokens(before)
            original += tokens
            if after != before:
                added += _tokens(after) - tokens
                if after["role"] == "tool":
                    after_results.append(count_tokens(split_bar(text_of(after["content"]))[1]))
    middle, largest, share = median(after_results), max(after_results), added / original
    return [
        Check(
            f"Median bar after a tool result (of {len(after_results)})",
            f"{middle:g} tokens",
            "at most 30",
            middle <= 30,
        ),
        Check("Largest bar after a tool result", f"{largest} tokens", "at most 200", largest <= 200),
        Check(f"Bars' share of the histories ({original:,} tokens)", f"{share:.1%}", "at most 3.2%", share <= 0.032),
    ]


def quiet(runs: list[Run]) -> list[Check]:
    prefixes, shown, added, original = [], [], 0, 0
    for run in runs:
        bar = StatusBar(quiet=True)
        sent: list[Json] = []
        for request in run.requests():
            projected = bar.project(request)["messages"]
            if sent:
                prefixes.append(json.dumps(projected[: len(sent)]) == json.dumps(sent))
            sent = projected
        shown += _errors_shown(run.messages, sent)
        for before, after in zip(run.messages, sent, strict=True):
            original += (tokens := _tokens(before))
            added += _tokens(after) - tokens if after != before else 0
    share = added / original
    return [
        Check("Quiet bars' share of the histories", f"{share:.2%}", "at most 2%", share <= 0.02),
        _all_of("Failed calls that the next quiet bar shows", shown),
        _all_of("Quiet requests that extend the one before", prefixes),
    ]


def _errors_shown(messages: list[Json], sent: list[Json]) -> list[bool]:
    """Failures are read from the results and not from the usual bars, which could miss the same ones."""
    tools: dict[str, str] = {}
    shown, rows = [], []
    for message, following, with_bar in zip(messages, [*messages[1:], {}], sent, strict=True):
        tools |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls") or ()}
        if message["role"] != "tool":
            continue
        tool = tools[message["tool_call_id"]]
        if error := classify(message["content"], tool=tool):
            rows.append(f"\nerror {error.kind} ({name(tool)})")
        if following.get("role") != "tool":
            bar = split_bar(text_of(with_bar["content"]))[1]
            shown += [row in bar for row in rows]
            rows = []
    return shown


def errors(labelled: list[Json]) -> list[Check]:
    found, right, alarms = [], [], []
    for row in labelled:
        if row["ambiguous"]:
            continue
        error = classify(row["result"], tool=row["tool"])
        if row["is_error"]:
            found.append(error is not None)
            right.append(error is not None and error.kind in (row["kind"], *row["also_acceptable"]))
        else:
            alarms.append(error is not None)
    return [
        _share("Errors found", found, "at least 93%", low=0.93),
        _share("Errors with the right kind", right, "at least 80%", low=0.8),
        _share("False alarms", alarms, "under 4%", high=0.0399),
    ]


def _ever_loops(run: Run) -> bool:
    bar = StatusBar()
    for end, message in enumerate(run.messages, 1):
        if message["role"] == "tool":
            request = {"messages": run.messages[:end]}
            bar.project(request)
            if bar.state(request).loops:
                return True
    return False


def loops(runs: list[Run]) -> list[Check]:
    repeating = [
        run
        for run in runs
        if max(run.facts["longest_run_tool_args_result"], run.facts["longest_cycle"]["repeats"]) >= 3
    ]
    solved = [run for run in runs if run.facts["selected_for"] == "solved"]
    return [
        _all_of("Runs with a threefold repeat or cycle noticed", list(map(_ever_loops, repeating))),
        _share("Solved runs with a loop warning", list(map(_ever_loops, solved)), "at most 5%", high=0.05),
    ]
