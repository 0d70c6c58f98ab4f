"""The manual's table of what works where. `python -m tests.contract.table` writes it into the page."""

import re

from tests.contract import test_contract, test_rules
from tests.contract.stack import NAMES, stack_named
from tests.support.docs import ROOT

PAGE = ROOT / "docs/reference/frameworks.md"
_TABLE = re.compile(r"(?<=<!-- contract -->\n).*?(?=<!-- /contract -->)", re.DOTALL)


def table():
    """A case that a stack lacks must fail, and every other must pass, so the suite keeps this true."""
    tests = vars(test_contract) | vars(test_rules)
    cases = {name[5:]: test.__doc__ for name, test in tests.items() if name.startswith("test_")}
    listed = "; ".join(title if title[1].isupper() else title[0].lower() + title[1:] for title in cases.values())
    lines = [f"The cases are: {listed}.", "", "| Stack | Passes | Lacks |", "|---|---|---|"]
    for stack in map(stack_named, NAMES):
        lacks = " ".join(f"{cases[case]}: {reason}" for case, reason in stack.LACKS.items())
        lines.append(f"| {stack.TITLE} | {len(cases) - len(stack.LACKS)}/{len(cases)} | {lacks} |")
    return "\n".join(lines) + "\n"


def current_page():
    return _TABLE.sub(lambda _: table(), PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
