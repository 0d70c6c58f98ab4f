"""Finding the admission of each call that a history shows, so that its result goes to the right execution.

An admitted or refused call is an *attempt*, and is known by its *ticket*. The search goes in rounds, from the attempts
of the current turn to older ones, and each attempt is used only once.
"""

from statusbar.history.reading import ReadTurn
from statusbar.tracker.matching import BY_TARGET, LOOSELY, match
from statusbar.tracker.outcomes import Outcomes
from statusbar.tracker.refusals import read_refusal
from statusbar.turns import Result


def was_not_run(result: Result | None) -> bool:
    return bool(result and (result.skipped or read_refusal(result.value)))


def pair_with_attempts(turns: list[ReadTurn], outcomes: Outcomes, *, loosely: bool) -> None:
    """Fills in each turn's tickets. `loosely` allows for a loop that changes a call's target before it runs it."""
    # The latest calls are paired with the latest attempts.
    places = [(read, at) for read in turns for at in range(len(read.calls)) if at not in read.counted_calls][::-1]
    current = outcomes.this_turn()
    if len(places) == len(current) == 1:
        (read, at), (ticket, attempt) = places[0], next(iter(current.items()))
        if attempt.call.signature == read.calls[at].signature:
            read.tickets[at] = ticket
            return
    calls = {index: read.calls[at] for index, (read, at) in enumerate(places)}
    refused = {index for index, (read, at) in enumerate(places) if was_not_run(read.results[at])}
    taken = set()
    # A call may have run once and been refused on a retry. So a real result is first paired with an attempt that ran,
    # and a refusal with one that did not. Each round gives the attempts, whether they ran, and how to compare them.
    rounds = [
        (current, True, BY_TARGET),
        (current, False, BY_TARGET),
        (current, None, LOOSELY if loosely else BY_TARGET),
    ]
    rounds += [(outcomes.attempts, True, BY_TARGET), (outcomes.attempts, False, BY_TARGET)]
    for attempts, ran, how in rounds:
        if fitting := {index: call for index, call in calls.items() if ran in (None, index not in refused)}:
            pool = {
                ticket: one.call for ticket, one in attempts.items() if ran in (None, one.ran) and ticket not in taken
            }
            for index, ticket in match(fitting, pool, how).items():
                read, at = places[index]
                read.tickets[at] = ticket
                taken.add(ticket)
                del calls[index]
