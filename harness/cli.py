"""The `statusbar-agent` command."""

import json
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from openai import OpenAI
from typer import Argument, Option

from harness.agent import DEFAULT_MAX_STEPS, SYSTEM_PROMPT, Agent
from harness.config import AgentConfig, Profile, connect
from harness.demo import MAX_STEPS as DEMO_MAX_STEPS
from harness.demo import run_demo, stubborn
from harness.files import file_tools
from harness.mcp_client import mcp_tools
from harness.outcome import Outcome, Result
from harness.scripted import ScriptedModel, sdk_httpx
from harness.shell import shell_tool
from harness.view import LiveView, printable
from statusbar import ApprovalRequest, StatusBar, StoreError

BAD_SETTINGS = 2
EXIT_CODES = {
    Outcome.ANSWERED: 0,
    Outcome.ERROR: 1,
    Outcome.UNFINISHED: 3,
    Outcome.FORCED_ANSWER: 4,
    Outcome.STEP_LIMIT: 5,
    Outcome.NO_ANSWER: 6,
    Outcome.QUOTA_EXCEEDED: 7,
    Outcome.BUDGET_EXCEEDED: 8,
    Outcome.INTERRUPTED: 130,
}

app = typer.Typer(
    help="A small agent with a status bar: true call counts, quotas, a TODO list and error hints.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ModelFlag = Annotated[str | None, Option(help="The model's name. The default is the profile's, or STATUSBAR_MODEL.")]
BaseUrlFlag = Annotated[
    str | None, Option(help="The URL of a Chat Completions server. The default is the profile's, or OPENAI_BASE_URL.")
]
ProfileFlag = Annotated[
    str | None, Option(help="A named set of settings: planning, coding, fast, or one from the agent's config file.")
]
AgentConfigFlag = Annotated[
    Path | None, Option(envvar="STATUSBAR_AGENT_CONFIG", help="A TOML file of profiles and MCP servers.")
]
MaxStepsFlag = Annotated[int | None, Option(min=1, help="The most model turns that a run may take.")]
TimeoutFlag = Annotated[float | None, Option(help="Seconds to wait for each reply.")]
RetriesFlag = Annotated[
    int | None, Option(min=0, help="How many times to retry after a 429, a 5xx or a lost connection.")
]
ExtraBodyFlag = Annotated[str | None, Option(metavar="JSON", help="Fields to add to every request.")]


@app.command()
def run(
    task: Annotated[str, Argument(help="The task for the agent, in words.")],
    model: ModelFlag = None,
    base_url: BaseUrlFlag = None,
    profile: ProfileFlag = None,
    workspace: Annotated[Path, Option(help="The folder that the file tools stay in.")] = Path(),
    read_only: Annotated[bool, Option("--read-only", help="Do not offer the write_file tool.")] = False,
    shell: Annotated[bool, Option("--shell", help="Let the model run commands, as you, with no sandbox.")] = False,
    shell_timeout: Annotated[float, Option(help="Seconds that a command may take.")] = 60,
    mcp: Annotated[list[str] | None, Option(help="An MCP server's command line or URL. Repeat for more.")] = None,
    max_steps: MaxStepsFlag = None,
    config: Annotated[Path | None, Option(help="A statusbar.toml with quotas, rules and the bar's settings.")] = None,
    conversation: Annotated[str | None, Option(help="An id under which the store keeps counts and approvals.")] = None,
    agent_config: AgentConfigFlag = None,
    trace: Annotated[Path | None, Option(help="Append to this trace, not a new one in .statusbar-agent/.")] = None,
    no_trace: Annotated[bool, Option("--no-trace", help="Write no trace.")] = False,
    timeout: TimeoutFlag = None,
    retries: RetriesFlag = None,
    extra_body: ExtraBodyFlag = None,
    quiet: Annotated[bool, Option("--quiet", help="Do not show the steps.")] = False,
) -> None:
    """Work on a task. The steps go to standard error and the answer to standard output."""
    view = LiveView(stderr=True)
    with _errors_in_one_line(), ExitStack() as servers:
        if trace and no_trace:
            raise ValueError("--trace and --no-trace contradict each other; give only one")
        file = AgentConfig.load(agent_config)
        settings = file.resolve(
            profile, model=model, base_url=base_url, timeout=timeout, retries=retries, extra_body=_json(extra_body)
        )
        client, name = _connect(settings, view)
        bar = _bar(config, max_steps, settings.max_steps)

        tools = file_tools(workspace, read_only=read_only or settings.read_only)
        if shell:
            tools.append(shell_tool(workspace, timeout=shell_timeout, hide_env=file.key_variables()))
        for server in file.mcp_servers.values():
            tools += servers.enter_context(
                mcp_tools(server.address(), env=server.environment(), prefix=server.prefix, timeout=server.timeout)
            )
        for address in mcp or []:
            tools += servers.enter_context(mcp_tools(address))

        trace = None if no_trace else trace or _new_trace_path()
        agent = Agent(
            client,
            name,
            tools,
            bar=bar,
            system=f"{SYSTEM_PROMPT} {settings.instructions}".strip(),
            request_options={"extra_body": settings.extra_body},
            trace=trace,
            on_record=None if quiet else view,
            approver=_ask if _has_terminal() else None,
        )
        result = agent.run(task, conversation=conversation)
    if trace and not quiet:
        view.say(f"trace: {trace}", "dim")
    if result.answer:
        typer.echo(printable(result.answer))
    _exit_with(result)


@app.command()
def demo(
    model: Annotated[str | None, Option(help="Use this real model in place of the scripted one.")] = None,
    base_url: BaseUrlFlag = None,
    profile: ProfileFlag = None,
    agent_config: AgentConfigFlag = None,
    max_steps: Annotated[int, Option(min=1, help="The most model turns in each run.")] = DEMO_MAX_STEPS,
    trace: Annotated[Path | None, Option(help="Append both runs to this trace.")] = None,
    timeout: TimeoutFlag = None,
    retries: RetriesFlag = None,
    extra_body: ExtraBodyFlag = None,
) -> None:
    """Dial a busy merchant for a refund, without and with the middleware. Needs no key and no network."""
    view = LiveView(stderr=False)
    with _errors_in_one_line():
        options = {}
        if model or base_url or profile:
            settings = AgentConfig.load(agent_config).resolve(
                profile, model=model, base_url=base_url, timeout=timeout, retries=retries, extra_body=_json(extra_body)
            )
            client, name = _connect(settings, view)
            options["extra_body"] = settings.extra_body
            view.say(f"Model: {name}. The phone is simulated and always busy.")
        else:
            client, name = ScriptedModel(stubborn).client(), "scripted"
            view.say("Model: scripted, not a real one. It dials until something stops it, through the real OpenAI SDK.")
            view.say("The phone is simulated and always busy. For a real model, pass --model and --base-url.")
        arms = run_demo(client, name, view, max_steps=max_steps, options=options, trace=trace)
    if arms[-1].result.outcome is Outcome.ERROR:
        _exit_with(arms[-1].result)


def _connect(settings: Profile, view: LiveView) -> tuple[OpenAI, str]:
    def announce(retry: Any) -> None:
        cause = f"HTTP {retry.status_code}" if retry.status_code else "no reply"
        view.say(f"{cause}; attempt {retry.next_attempt} of {retry.max_attempts} in {retry.planned_delay:.1f} s", "dim")

    return connect(settings, announce)


def _has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _ask(request: ApprovalRequest) -> bool:
    """The model wrote the arguments, so they are escaped before a person relies on them."""
    try:
        return typer.confirm(f"Run {request.tool} {json.dumps(request.arguments)}?", err=True)
    except typer.Abort:
        raise KeyboardInterrupt from None


def _bar(config: Path | None, flag: int | None, from_profile: int | None) -> StatusBar:
    """The bar holds the step limit, so the number shown is the number enforced."""
    if config is None:
        return StatusBar(max_steps=flag or from_profile or DEFAULT_MAX_STEPS)
    if flag is None and (bar := StatusBar.from_toml(config)).max_steps:
        return bar
    return StatusBar.from_toml(config, max_steps=flag or from_profile or DEFAULT_MAX_STEPS)


def _json(extra_body: str | None) -> Any:
    try:
        return None if extra_body is None else json.loads(extra_body)
    except json.JSONDecodeError as error:
        raise ValueError(f"--extra-body is not valid JSON: {error}") from error


def _new_trace_path() -> Path:
    return Path(".statusbar-agent", f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}.jsonl")


@contextmanager
def _errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise typer.Exit(EXIT_CODES[Outcome.INTERRUPTED]) from None
    except BrokenPipeError:
        raise  # Output piped to `head`; typer ends quietly.
    except (ConnectionError, StoreError) as error:
        _complain("error", str(error))
        raise typer.Exit(EXIT_CODES[Outcome.ERROR]) from None
    except (ValueError, OSError, ImportError, sdk_httpx.InvalidURL) as error:
        _complain("error", str(error))
        raise typer.Exit(BAD_SETTINGS) from None


def _exit_with(result: Result) -> None:
    if result.detail:
        _complain(result.outcome, result.detail)
    raise typer.Exit(EXIT_CODES[result.outcome])


def _complain(label: str, text: str) -> None:
    typer.echo(f"{label}: {printable(' '.join(text.split()))}", err=True)
