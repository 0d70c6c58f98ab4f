"""The airline example: each rule on reservations made by hand, and its README's figures on the published runs."""

import json
import re
from collections import Counter

import pytest

from examples.airline.policy import bar
from statusbar import Refusal
from tests.support.docs import ROOT
from tests.support.replay import Replayer

pytestmark = pytest.mark.filterwarnings("ignore:Calls to .* are guarded")


def leg(number, origin="JFK", destination="SEA", date="2024-05-20"):
    return {"flight_number": number, "origin": origin, "destination": destination, "date": date}


def paid_with(*ids):
    return {"payment_methods": [{"payment_id": id, "amount": 1} for id in ids]}


CARDS = ("credit_card_1", "credit_card_2", "gift_card_1", "certificate_1")
USER = {"membership": "regular", "payment_methods": {id: {"source": id[:-2]} for id in CARDS}}
PERSON = {"first_name": "Ada"}
TRIP = {
    **{"reservation_id": "K7", "user_id": "ada", "origin": "JFK", "destination": "SEA", "flight_type": "one_way"},
    **{"cabin": "economy", "insurance": "no", "created_at": "2024-05-14T14:59:00", "total_baggages": 1},
    **{"flights": [leg("A")], "passengers": [PERSON] * 2},
}
JOURNEYS = [[leg("B", "JFK", "ATL"), leg("C", "ATL", "SEA")]]
USUAL = {
    "book": {**TRIP, "nonfree_baggages": 0, **paid_with("credit_card_1", "gift_card_1", "certificate_1")},
    "flights": {"reservation_id": "K7", "cabin": "economy", "flights": JOURNEYS[0], "payment_id": "gift_card_1"},
    "baggages": {"reservation_id": "K7", "total_baggages": 3, "nonfree_baggages": 1},
    "passengers": {"reservation_id": "K7", "passengers": [PERSON] * 2},
    "cancel": {"reservation_id": "K7"},
    "send": {"user_id": "ada", "amount": 200},
}
TOOLS = {"book": "book_reservation", "cancel": "cancel_reservation", "send": "send_certificate"}
BASIC, INSURED = {"cabin": "basic_economy"}, {"insurance": "yes"}


def call(chat, tool, arguments, result="done"):
    return chat.guard(lambda **_: result, name=TOOLS.get(tool, tool))(**arguments)


def looked_up(trip):
    chat = bar.conversation()
    call(chat, "get_user_details", {"user_id": "ada"}, json.dumps(USER))
    call(chat, "get_reservation_details", {"reservation_id": "K7"}, json.dumps(TRIP | trip))
    call(chat, "search_onestop_flight", {}, json.dumps(JOURNEYS))
    return chat


@pytest.mark.parametrize(
    ("what", "trip", "changes", "refusal"),
    [
        *[(what, INSURED, {}, "") for what in USUAL],
        ("book", {}, {"passengers": [PERSON] * 6}, "at most five"),
        ("book", {}, paid_with("credit_card_1", "credit_card_2"), "one credit card"),
        ("book", {}, paid_with("gift_card_9"), "in the user's profile"),
        ("book", {}, BASIC, "0 bags are free, so 1"),
        ("book", {}, {"user_id": "bob"}, 'call get_user_details for "bob" first'),
        ("flights", BASIC, {}, "basic economy"),
        ("flights", BASIC, {"flights": [leg("A")]}, ""),
        ("flights", {}, {"flights": JOURNEYS[0][:1]}, "the destination"),
        ("flights", {"flight_type": "round_trip"}, {}, "type of trip"),
        ("flights", {}, {"payment_id": "certificate_1"}, "a gift card or a credit card"),
        ("baggages", {}, {"nonfree_baggages": 0}, "2 bags are free, so 1"),
        ("baggages", {"total_baggages": 4}, {}, "cannot be removed"),
        ("passengers", {}, {"passengers": [PERSON]}, "number of passengers"),
        ("cancel", {}, {}, "over 24 hours"),
        ("cancel", {"created_at": "2024-05-14T15:01:00"}, {}, ""),
        ("cancel", {"cabin": "business"}, {}, ""),
        ("cancel", INSURED | {"flights": [leg("A", date="2024-05-14")]}, {}, "has been flown"),
        ("cancel", INSURED, {"reservation_id": "Z9"}, 'until get_reservation_details "Z9" has succeeded'),
        ("send", {}, {}, "silver or gold"),
        ("send", INSURED, {"amount": 100}, "once the reservation has been changed"),
    ],
)
def test_each_rule(what, trip, changes, refusal):
    answer = call(looked_up(trip), TOOLS.get(what, f"update_reservation_{what}"), USUAL[what] | changes)
    assert isinstance(answer, Refusal) == bool(refusal)
    assert refusal in answer


def test_a_cancellation_allows_a_certificate_for_a_delay_and_neither_is_repeated():
    chat, half = looked_up(INSURED), {"user_id": "ada", "amount": 100}
    assert call(chat, "cancel", USUAL["cancel"], "Error: try later") == "Error: try later"
    assert isinstance(call(chat, "send", half), Refusal)
    call(chat, "cancel", USUAL["cancel"], json.dumps(TRIP | INSURED))
    assert call(chat, "send", half) == "done"
    assert "already done" in call(chat, "cancel", USUAL["cancel"])
    assert isinstance(call(chat, "send", half), Refusal)


def essence(tool, arguments):
    """The tools read only a flight's number and date."""
    flights = [(flight["flight_number"], flight["date"]) for flight in arguments.get("flights", ())]
    return tool, arguments | {"flights": flights}


def kind_of(run, published):
    """Whether its flagged calls are all in the reference answer, and if not, whether another one took effect."""
    reference = [essence(action["name"], action["kwargs"]) for action in published["info"]["task"]["actions"]]
    asked = [one["function"] for message in published["traj"] for one in message.get("tool_calls") or ()]
    made = [one for step in run["timeline"] for one in step["calls"]]
    others = [
        one
        for one, function in zip(made, asked, strict=True)
        if one["violation"] and essence(function["name"], json.loads(function["arguments"])) not in reference
    ]
    return "reference" if not others else "rejected" if all(one["error"] for one in others) else "took effect"


@pytest.mark.slow
def test_the_readmes_figures(data_dir, tmp_path):
    file, readme = (
        data_dir / "tau" / "tau1-airline-gpt-4o.json",
        (ROOT / "examples/airline/README.md").read_text("utf-8"),
    )
    found = Replayer(tmp_path).json(file, "--no-tokens", *re.findall(r"(--bar) (\S+)", readme)[0])
    assert found["outcomes"] == {"failed": {"runs": 116, "flagged": 47}, "solved": {"runs": 84, "flagged": 15}}
    assert "| Failed | 116 | 47 |" in readme
    assert "| Solved | 84 | 15 |" in readme
    flagged = [pair for pair in zip(found["runs"], json.loads(file.read_bytes()), strict=True) if pair[0]["violations"]]
    assert Counter((run["reward"], kind_of(run, published)) for run, published in flagged) == {
        **{(0, "took effect"): 35, (0, "reference"): 7, (0, "rejected"): 5},
        **{(1, "reference"): 13, (1, "rejected"): 2},
    }
    rows = re.findall(r"^\| (\d+) \| ([\d, ]+) \| ([\w ]+) \|", readme, re.MULTILINE)
    assert {(int(task), int(trial), rule) for task, trials, rule in rows for trial in trials.split(",")} == {
        (published["task_id"], published["trial"], violation["limit"])
        for run, published in flagged
        for violation in run["violations"]
        if run["reward"]
    }
