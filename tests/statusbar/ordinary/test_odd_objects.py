"""Whatever a tool is given or gives back reaches the other side, as it would with no guard."""

import asyncio
from collections import UserDict
from dataclasses import dataclass

import pytest

from statusbar import ErrorRule, LoopRule, Quota, StatusBar


def fail(*args):
    raise RuntimeError("detached from its session")


def broken(*methods, base=object):
    return type("Row", (base,), dict.fromkeys(methods, fail))


@dataclass
class Holder:
    row: object


ODD = {
    "text whose methods raise": broken("split", base=str),
    "a class whose attributes raise": broken("__getattr__", base=type)("Row", (), {}),
    "repr": broken("__repr__", "__str__"),
    "comparison": broken("__eq__", "__ne__", "__bool__", "__len__"),
    "attributes": broken("__getattr__", "__repr__"),
    "lazy proxy": broken("__getattribute__", "__repr__"),
    "in a list": lambda: [broken("__repr__")()],
    "in a dict": lambda: {"status": broken("__repr__", "__eq__", "__bool__")()},
    "as a key": lambda: {broken("__repr__", "__str__")(): 1},
    "in a dataclass": lambda: Holder(broken("__repr__")()),
    "mapping": broken("__iter__", "items", "__getitem__", "__repr__", base=UserDict),
    "list": broken("__iter__", "__repr__", base=list),
}
every_object = pytest.mark.parametrize("odd", ODD)


@pytest.fixture
def chat():
    quotas = [Quota("pay", 2, per="row", refund_failures=True)]
    chat = StatusBar(quotas, loops=[LoopRule(block=True)], error_rules=[ErrorRule("declined")]).conversation("ticket")
    chat.next_bar()
    return chat


@every_object
def test_an_argument_reaches_the_tool_and_its_result_the_caller(chat, odd):
    value = ODD[odd]()

    async def pay(row):
        return row

    assert chat.guard(lambda row: row, name="pay")(value) is value
    assert asyncio.run(through(chat.guard(pay), value))
    assert "2/2 calls" in chat.next_bar()


async def through(tool, value):
    """An event loop would itself ask for the repr of a task's result."""
    return await tool(value) is value


@every_object
def test_a_generator_hands_them_on(chat, odd):
    value = ODD[odd]()

    def pay(row):
        yield row

    [chunk] = chat.guard(pay)(value)
    assert chunk is value


@every_object
def test_admit_and_record_take_them_too(chat, odd):
    value = ODD[odd]()
    assert chat.admit("pay", {"row": value})
    chat.record("pay", {"row": value}, value)
    assert chat.state().calls == {"pay": 1}


def test_an_exception_that_cannot_be_shown_reaches_the_caller(chat):
    unspeakable = broken("__repr__", "__str__", base=Exception)

    def pay(row):
        raise unspeakable

    with pytest.raises(unspeakable):
        chat.guard(pay)(1)
    assert chat.state().tools["pay"].failures == 1
