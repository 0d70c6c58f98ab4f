"""The manual's table of what works where. `python -m tests.contract.table` writes it into the page."""

import re
import textwrap

from tests.contract import test_contract, test_rules
from tests.contract.stack import NAMES, stack_named
from tests.support.docs import ROOT

PAGE = ROOT / "docs/reference/frameworks.md"
_TABLE = re.compile(r"(?<=<!-- contract -->\n).*?(?=<!-- /contract -->)", re.DOTALL)


def table():
    """A case that a stack lacks must fail, and every other must pass, so the suite keeps this true."""
    tests = vars(test_contract) | vars(test_rules)
    cases = {name[5:]: test.__doc__ for name, test in tests.items() if name.startswith("test_")}
    stacks = list(map(stack_named, NAMES))
    lines = ["These are its cases:", "", *[f"{number}. {case}" for number, case in enumerate(cases.values(), 1)]]
    lines += ["", "| Framework | Cases passed |", "|---|---|"]
    lines += [f"| {stack.TITLE} | {len(cases) - len(stack.LACKS)} of {len(cases)} |" for stack in stacks]
    lines += ["", "The exceptions are these:", ""]
    for stack in stacks:
        for case, reason in stack.LACKS.items():
            line = f"- {stack.TITLE} does not pass case {list(cases).index(case) + 1}. {reason}"
            lines += textwrap.wrap(line, 120, subsequent_indent="  ")
    return "\n".join(lines) + "\n"


def current_page():
    return _TABLE.sub(lambda _: table(), PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
