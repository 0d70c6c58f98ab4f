"""`python -m benchmarks COMMAND`. Only the command that runs is imported, so none needs another's dependencies."""

import pkgutil
import sys

import typer

# Command name: ("module:function", one line of help). The function's parameters are the command's typer options.
COMMANDS: dict[str, tuple[str, str]] = {
    "recorded": (
        "benchmarks.recorded.command:recorded",
        "Check the bar's counts, sizes and warnings on recorded runs.",
    ),
    "overhead": ("benchmarks.overhead.command:overhead", "Measure the time and memory that the bar adds to a step."),
    "rules": ("benchmarks.overhead.rules:rules", "Time a step under each kind of rule, and with a fact."),
    "thinking": (
        "benchmarks.model.cli:ThinkingSuite",
        "Ask a model about its own calls, in histories of growing length.",
    ),
    "facts": ("benchmarks.model.cli:FactsSuite", "Ask a model about its tools' results, with and without facts."),
    "quota": ("benchmarks.model.cli:LiveSuite", "See whether a model keeps to a limit on dials."),
    "todo": ("benchmarks.model.cli:LiveSuite", "See whether a TODO list helps a model with short tasks."),
    "long-todo": ("benchmarks.model.cli:LongSuite", "See whether a TODO list helps a model with long tasks."),
    "allowed": ("benchmarks.model.cli:TunedSuite", "Ask a model whether it may make another call."),
    "recovery": ("benchmarks.model.cli:TunedSuite", "See whether hints help a model to get round a failed call."),
    "report": ("benchmarks.model.cli:report", "Rebuild a model suite's tables and chart from its trials."),
    "local": ("benchmarks.local.cli:local", "Run a command against a small open model on llama.cpp."),
    "proxy": ("benchmarks.proxy.command:proxy", "Time many streams through the proxy, beside a bare pass-through."),
    "proxy-memory": ("benchmarks.proxy.memory:proxy_memory", "Check that the proxy's memory does not keep growing."),
    "hung-store": ("benchmarks.stress.hung:hung_store", "Check that a hanging Redis does not stall an event loop."),
    "peers": ("benchmarks.peers.command:peers", "Run the same cases through this package and other limiters."),
    "stress": ("benchmarks.stress.command:stress", "Check and time the stores while workers compete and are killed."),
    "simulate": ("benchmarks.simulation.command:simulate", "Check random scenarios against a simple reference."),
    "cost": ("benchmarks.cost.command:cost", "Compute what the bar adds to the bill at each provider."),
    "replay": ("benchmarks.replay.command:replay", "Time `statusbar replay`, or test the limits that it suggests."),
    "runs": ("benchmarks.runs:runs", "Check that memory does not grow over many runs of an adapter."),
    "hooks": ("benchmarks.hooks.command:hooks", "Time each kind of hook event in a long conversation."),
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
