"""The Agent Trajectory Interchange Format, in which Harbor saves the runs of many agents."""

from collections.abc import Iterable, Iterator

from statusbar.logs.node import Mismatch, Node
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log, Usage, as_text


def _recognises(record: Node) -> bool:
    return str(record["schema_version"].value).startswith("ATIF")


def _read(records: Iterable[Node]) -> Iterator[Log]:
    return map(_trajectory, records)


def _trajectory(trajectory: Node) -> Log:
    if not trajectory["schema_version"].text.startswith("ATIF-v1"):
        raise Mismatch(f"{trajectory['schema_version'].place}: this release reads version 1")
    if not trajectory["steps"]:
        raise trajectory["steps"].wrong("a list of steps")
    log = Log(trajectory.first("trajectory_id", "session_id").id)
    log.model = trajectory["agent"]["model_name"].text
    steps = [step for step in trajectory["steps"] if not step["is_copied_context"].flag]
    for step in steps:
        if step["source"].name == "agent":
            _reply(log, step)
        else:
            log.prompt(step["message"].value, step["timestamp"].time, from_user=step["source"].text == "user")
            log.pass_over(step["tool_calls"])
            if step["source"].text not in ("user", "system"):
                log.doubt_role(step)
    answered = [step for step in steps if step["source"].text == "agent" and step["observation"]["results"]]
    if answered and not any(step["tool_calls"] for step in steps):
        raise Mismatch(f"{answered[0].place}: the agent's actions have results, but none is recorded as a tool call")
    totals = trajectory["final_metrics"]
    prompt, output, cached = (totals[f"total_{name}_tokens"].count for name in ("prompt", "completion", "cached"))
    log.spend_in_all(Usage(prompt, output, cached, usd=totals["total_cost_usd"].number or None))
    log.subagents = [_trajectory(subagent) for subagent in trajectory["subagent_trajectories"]]
    if trajectory["continued_trajectory_ref"]:
        log.notes.append("The run goes on in another file, which is replayed as a run of its own.")
    return log


def _reply(log: Log, step: Node) -> None:
    log.end_reply()
    reply, metrics = log.reply(step["timestamp"].time), step["metrics"]
    reply.say(as_text(step["message"].value))
    for call in step["tool_calls"]:
        log.call(reply, call["tool_call_id"].id, call["function_name"].name, call["arguments"].value)
    if not reply.calls:
        log.pass_over(step)
    prompt, output, cached = (metrics[f"{name}_tokens"].count for name in ("prompt", "completion", "cached"))
    if prompt or output:
        written, usd = metrics["extra"]["cache_creation_input_tokens"].count, metrics["cost_usd"].number or None
        reply.usage.append(Usage(prompt, output, cached, written, usd=usd, model=step["model_name"].text))
    log.model = log.model or step["model_name"].text
    results = list(step["observation"]["results"])
    for result in results:
        references = result["subagent_trajectory_ref"]
        log.started += [reference.first("trajectory_id", "trajectory_path").id for reference in references]
        if not (reply.calls or result["source_call_id"]):
            log.prompt(result["content"].value)
            continue
        # The format has no error flag, so Harbor's converters put the agent's own among the extras.
        extras = [result["extra"], *([step["extra"]] if len(results) == 1 else [])]
        flags = (extra[key].value for extra in extras for key in ("is_error", "tool_result_is_error"))
        log.result(result["source_call_id"].id, result["content"].value, failed=True in flags or None)


READER = Reader("atif", "ATIF", "schema_version steps step_id function_name source_call_id", _recognises, _read)
