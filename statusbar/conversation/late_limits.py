"""A quota that is added to a conversation under way still counts its earlier calls, as far as they are known."""

from collections import Counter

from statusbar.conversation.agent import Agent
from statusbar.history.reading import read_turns
from statusbar.history.transcript import Transcript
from statusbar.tracker.events import Adjusted, Examined, Key
from statusbar.tracker.refusals import read_refusal


def count_from_history(agent: Agent, transcript: Transcript) -> None:
    """Count a history's calls towards the new limits that need each call's arguments, which no journal holds."""
    late, agent.late_limits = agent.missed_calls(), False
    calls: Counter[Key] = Counter()
    amounts: Counter[Key] = Counter()
    labels: dict[Key, str] = {}
    for read in read_turns(transcript, agent.summarize, 0) if late else ():
        for call, result in zip(read.calls, read.results, strict=True):
            if result and read_refusal(result.value):
                continue
            if agent.runtime.rulebook:
                from statusbar.conversation import marking

                failure = result and agent.answer("", call, None, result.value, result.failed).failure
                own = call._replace(uses={id: use for id, use in call.uses.items() if id in late})
                marking.counted(agent, own, result and (result.value, failure), live=False)
            for id, use in call.each_use():
                if id in late:
                    calls[id, use.key] += 1
                    amounts[id, use.key] += use.amount
                    labels.setdefault((id, use.key), use.label)
    for key, label in labels.items():
        count = agent.journal.totals.counts[key]
        if calls[key] > count.calls:
            agent.add(Adjusted(*key, label, calls[key] - count.calls, max(amounts[key] - count.used, 0)))
    for id, missed in late.items():
        agent.add(Examined(id, missed))
