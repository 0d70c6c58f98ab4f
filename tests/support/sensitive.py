"""Made-up secrets. They are put together here, so that no scanner takes a test for a leak."""

from itertools import cycle, islice


def noise(length, letters="Zq8Xk2Lm9Vb4Nc7Td1Rf6Yh3W"):
    return "".join(islice(cycle(letters), length))


def card(start="4", length=16, serial=7):
    """A number that passes the Luhn check."""
    body = f"{start}{serial * 7919:0{length - 1 - len(start)}}"
    total = sum(sum(divmod(int(digit) * (2 - at % 2), 10)) for at, digit in enumerate(reversed(body)))
    return f"{body}{-total % 10}"


CARD = card("453912")
KEY = "-".join(["sk", "proj", noise(40)])
PASSWORD = noise(11, "hunTer2!")
URL = f"postgresql://app:{PASSWORD}@db.test/app"


def leaks(text):
    """The secrets of which the text has eight characters in a row, in any case."""
    pieces = {secret: [secret[at : at + 8] for at in range(len(secret) - 7)] for secret in (CARD, KEY[8:], PASSWORD)}
    return [secret for secret in pieces if any(piece.lower() in text.lower() for piece in pieces[secret])]
