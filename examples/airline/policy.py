"""The policy of τ-bench's airline, as far as calls and their results can show it."""

from collections import Counter
from datetime import datetime, timedelta

from statusbar import Condition, ErrorRule, Fact, Once, Prerequisite, Quota, StatusBar

NOW = datetime(2024, 5, 15, 15)  # the benchmark's clock stands still
FREE_BAGS = {
    "regular": {"basic_economy": 0, "economy": 1, "business": 2},
    "silver": {"basic_economy": 1, "economy": 2, "business": 3},
    "gold": {"basic_economy": 2, "economy": 3, "business": 3},
}
MOST_PAYMENTS = Counter(certificate=1, credit_card=1, gift_card=3)
NUMBERS, DATES, PEOPLE = "flights.*.flight_number", "flights.*.date", "passengers.*.first_name"
TRIP = ["origin", "destination", "flight_type", NUMBERS, DATES, "flights.*.origin", "flights.*.destination"]

FACTS = [
    Fact("get_user_details", per="user_id", keep=["membership", "payment_methods"], name="user"),
    # Each of these tools answers with the whole reservation.
    Fact(
        ["get_reservation_details", "book_reservation", "update_reservation_*", "cancel_reservation"],
        per="reservation_id",
        keep=["cabin", "insurance", "created_at", "user_id", "total_baggages", PEOPLE, *TRIP],
        name="reservation",
    ),
    Fact(["update_reservation_flights", "cancel_reservation"], per="reservation_id", keep=["user_id"], name="changed"),
    Fact("search_*_flight", per="flight_number", keep=["origin", "destination"], name="flight"),
]


def reservation_of(call):
    return call.facts["reservation"][call.arguments["reservation_id"]]


def may_cancel(reservation):
    if min(reservation[DATES]) < NOW.date().isoformat():
        return "a part of the trip has been flown, so transfer the user to a person"
    is_new = NOW - datetime.fromisoformat(reservation["created_at"]) <= timedelta(hours=24)
    is_covered = reservation["cabin"] == "business" or reservation["insurance"] == "yes"
    return is_new or is_covered or "it is over 24 hours old, not business class and not insured"


def keeps_its_flights(call):
    old = reservation_of(call)
    flights = [(flight["flight_number"], flight["date"]) for flight in call.arguments["flights"]]
    return sorted(flights) == sorted(zip(old[NUMBERS], old[DATES], strict=True))


def may_change_flights(call):
    is_basic = reservation_of(call)["cabin"] == "basic_economy"
    return not is_basic or keeps_its_flights(call) or "the flights of a basic economy reservation cannot be changed"


def keeps_its_route(call):
    if keeps_its_flights(call):
        return True
    old = reservation_of(call)
    kept = zip(old[NUMBERS], old["flights.*.origin"], old["flights.*.destination"], strict=True)
    known = {number: {"origin": origin, "destination": destination} for number, origin, destination in kept}
    numbers = [flight["flight_number"] for flight in call.arguments["flights"]]
    legs = [known.get(number) or call.facts["flight"][number] for number in numbers]
    stops = [legs[0]["origin"], *(leg["destination"] for leg in legs)]
    end = old["origin"] if old["flight_type"] == "round_trip" else old["destination"]
    is_same = stops[0] == old["origin"] and stops[-1] == end and old["destination"] in stops
    return is_same or "the origin, the destination and the type of trip cannot be changed"


def pays_for_a_booking(call):
    profile = call.facts["user"][call.arguments["user_id"]]["payment_methods"]
    ids = {payment["payment_id"] for payment in call.arguments["payment_methods"]}
    if not ids <= profile.keys():
        return "each payment method must be in the user's profile"
    used = Counter(profile[id]["source"] for id in ids)
    return used <= MOST_PAYMENTS or "a booking takes at most one certificate, one credit card and three gift cards"


def pays_for_a_change(call):
    is_card = call.arguments["payment_id"].startswith(("gift_card", "credit_card"))
    return is_card or "a change is paid with a gift card or a credit card"


def pays_for_bags(call):
    if call.tool == "book_reservation":
        trip, people = call.arguments, call.arguments["passengers"]
    else:
        trip = reservation_of(call)
        people = trip[PEOPLE]
    free = FREE_BAGS[call.facts["user"][trip["user_id"]]["membership"]][trip["cabin"]] * len(people)
    paid = max(call.arguments["total_baggages"] - free, 0)
    return call.arguments["nonfree_baggages"] == paid or f"{free} bags are free, so {paid} must be paid for"


def keeps_its_bags(call):
    return call.arguments["total_baggages"] >= reservation_of(call)["total_baggages"] or "bags cannot be removed"


def has_few_passengers(call):
    return len(call.arguments["passengers"]) <= 5 or "a reservation has at most five passengers"


def keeps_its_size(call):
    is_same = len(call.arguments["passengers"]) == len(reservation_of(call)[PEOPLE])
    return is_same or "the number of passengers cannot be changed"


def may_compensate(call):
    """The call names no reservation, so any that has been looked up may be its ground."""
    user = call.arguments["user_id"]
    for id, trip in call.facts["reservation"].items():
        rates = (100, 50) if id in list(call.facts["changed"]) else (100,)
        if trip["user_id"] == user and call.arguments["amount"] in [rate * len(trip[PEOPLE]) for rate in rates]:
            is_covered = trip["cabin"] == "business" or trip["insurance"] == "yes"
            if is_covered or call.facts["user"][user]["membership"] != "regular":
                return True
    return (
        "a certificate is for a silver or gold member, or an insured or business trip: $100 a passenger for a "
        "cancelled flight, or $50 for a delayed one once the reservation has been changed or cancelled"
    )


RULES = [
    Condition("book_reservation", has_few_passengers, name="five passengers"),
    Condition("book_reservation", pays_for_a_booking, name="payment for a booking"),
    Condition(["book_reservation", "update_reservation_baggages"], pays_for_bags, name="bag allowance"),
    Condition("update_reservation_flights", may_change_flights, name="basic economy"),
    Condition("update_reservation_flights", keeps_its_route, name="same route"),
    Condition("update_reservation_flights", pays_for_a_change, name="payment for a change"),
    Condition("update_reservation_baggages", keeps_its_bags, name="no fewer bags"),
    Condition("update_reservation_passengers", keeps_its_size, name="same number of passengers"),
    Prerequisite(
        "cancel_reservation", after="reservation", per="reservation_id", check=may_cancel, name="cancellation"
    ),
    Once("cancel_reservation", per="reservation_id", name="one cancellation"),
    Condition("send_certificate", may_compensate, name="compensation"),
]
QUOTAS = [Quota("send_certificate", 1, per="user_id", refund_failures=True, name="one certificate")]
# These tools begin their answer with "Error:" when they have done nothing.
ERRORS = [ErrorRule(r"^Error: ", kind="rejected", hint="nothing was changed; correct the call, or tell the user")]

bar = StatusBar(QUOTAS, rules=RULES, facts=FACTS, error_rules=ERRORS)
