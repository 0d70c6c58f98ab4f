"""What Gemini CLI prints with `--output-format stream-json`."""

from collections.abc import Iterable, Iterator

from statusbar.logs.node import Node
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log, Usage


def _recognises(record: Node) -> bool:
    kind = record["type"].value
    starts = kind == "init" and record.fields.keys() >= {"session_id", "model", "timestamp"}
    return starts or (kind == "tool_use" and record.fields.keys() >= {"tool_name", "tool_id", "parameters"})


def _read(records: Iterable[Node]) -> Iterator[Log]:
    log, totals = Log(), []
    for record in records:
        kind, time, id = record["type"].name, record["timestamp"].time, record["tool_id"].id
        if kind == "init":
            log.model = record["model"].text
        elif kind == "message" and record["role"].name == "user":
            log.prompt(record["content"].text, time)
        elif kind == "message":
            log.reply(time).text += record["content"].text
        elif kind == "tool_use":
            log.call(log.reply(time), id, record["tool_name"].name, record["parameters"].value)
        elif kind == "tool_result":
            said = record["error"]["message"] or record["output"]
            log.result(id, said.value, time, failed=record["status"].value == "error" or None)
        elif kind == "result":
            stats = record["stats"]
            prompt = stats["input_tokens"].count
            output = max(stats["total_tokens"].count - prompt, stats["output_tokens"].count)  # the total has thoughts
            totals.append(Usage(prompt, output, stats["cached"].count))  # each process counts from zero
        else:
            log.pass_over(record)
    log.spend_in_all(Usage.sum(totals))
    yield log


READER = Reader("gemini-stream", "Gemini CLI", "session_id tool_id parameters stats", _recognises, _read)
