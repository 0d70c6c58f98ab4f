"""`python -m benchmarks COMMAND`. Only the command that runs is imported, so none needs another's dependencies."""

import pkgutil
import sys

import typer

# Command name: ("module:function", one line of help). The function's parameters are the command's typer options.
COMMANDS: dict[str, tuple[str, str]] = {
    "recorded": ("benchmarks.recorded.command:recorded", "Counts, prefixes, sizes, errors and loops on recorded runs."),
    "overhead": ("benchmarks.overhead.command:overhead", "The middleware's own time and memory per step."),
    "rules": ("benchmarks.overhead.rules:rules", "Time a step under each kind of rule, beside one with only a quota."),
    "thinking": ("benchmarks.model.cli:ThinkingSuite", "Thinking tokens and accuracy against history length."),
    "facts": ("benchmarks.model.cli:FactsSuite", "Tallies and verdicts from tools' results, with and without facts."),
    "quota": ("benchmarks.model.cli:LiveSuite", "Attempted and executed violations in live dialling."),
    "todo": ("benchmarks.model.cli:LiveSuite", "Steps, parts completed and early stops in tasks of several parts."),
    "long-todo": ("benchmarks.model.cli:LongSuite", "The same in tasks long enough to need a list."),
    "allowed": ("benchmarks.model.cli:TunedSuite", "Whether a model knows that it may call again, by wording."),
    "recovery": ("benchmarks.model.cli:TunedSuite", "Recovery from tool errors, with and without hints."),
    "report": ("benchmarks.model.cli:report", "Rebuild a model suite's tables and chart from its trials."),
    "local": ("benchmarks.local.cli:local", "Run a command against a small open model on llama.cpp."),
    "proxy": ("benchmarks.proxy.command:proxy", "Concurrent streams through the proxy, beside a bare pass-through."),
    "proxy-memory": ("benchmarks.proxy.memory:proxy_memory", "Resident memory over many conversations in one proxy."),
    "hung-store": ("benchmarks.stress.hung:hung_store", "The lag of an event loop while its Redis hangs."),
    "peers": ("benchmarks.peers.command:peers", "Hard cases and time per step, beside two other call limiters."),
    "stress": ("benchmarks.stress.command:stress", "Quotas under many processes and kills, and what admission costs."),
    "simulate": ("benchmarks.simulation.command:simulate", "Seeded users on one bar, against a reference counter."),
    "cost": ("benchmarks.cost.command:cost", "Tokens and money with and without the bar, under each cache's rules."),
    "replay": ("benchmarks.replay.command:replay", "Time and memory of a replay, and suggested limits."),
    "runs": ("benchmarks.runs:runs", "Resident memory over many runs with no id, through an adapter."),
    "hooks": ("benchmarks.hooks.command:hooks", "The time of each hook event, at the 1,000th call under six rules."),
}


def build_app(requested: str | None) -> typer.Typer:
    """An app that lists every command and can run the requested one."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Measure what the status bar does and what it costs.")(lambda: None)
    for name, (target, summary) in COMMANDS.items():
        app.command(name, short_help=summary)(pkgutil.resolve_name(target) if name == requested else lambda: None)
    return app


def main(arguments: list[str]) -> None:
    requested = arguments[0] if arguments else None
    try:
        app = build_app(requested)
    except ModuleNotFoundError as error:
        sys.exit(f'{requested} needs the module {error.name}. From the checkout, run: pip install ".[bench]"')
    app(arguments, prog_name="python -m benchmarks")


if __name__ == "__main__":
    main(sys.argv[1:])
