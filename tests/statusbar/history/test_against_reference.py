"""Random calls, batches, retries, trims, summaries and restarts, checked against a plain counter."""

import re
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from statusbar import Quota, Refusal, StatusBar
from statusbar.stores import open_store
from tests.support.chat import Scripted, answer, ask, asks, body, call, extends, last_bar, phone, result, user

PER_TARGET, TOTAL = 3, 9


class Agent(RuleBasedStateMachine):
    named = True
    url = "memory://"

    @initialize(call_id=st.sampled_from([None, "call_0", ""]), scope=st.sampled_from(["conversation", "shared"]))
    def start(self, call_id, scope):
        self.folder = tempfile.TemporaryDirectory()
        self.store = open_store(self.url.format(self.folder.name))
        self.call_id = call_id
        self.quotas = [Quota("dial", PER_TARGET, per="merchant", scope=scope), Quota("*", TOTAL)]
        self.reference = Counter()
        self.turns, self.opening = [], user()
        self.model = Scripted(lambda request: self.reply)
        self.previous = None
        self.build()

    def teardown(self):
        if hasattr(self, "store"):
            self.store.close()
            self.folder.cleanup()

    def build(self):
        self.bar = StatusBar(self.quotas, self.store)
        self.client, (self.dial, _) = self.bar.wrap(self.model.client()), phone(self.bar)
        self.chat = self.bar.conversation("c" if self.named else None)

    def inside(self):
        return self.chat

    def messages(self):
        return [self.opening, *(message for turn in self.turns for message in turn)]

    def request(self, reply):
        self.reply = reply
        ask(self.client, self.messages())
        sent = self.model.requests[-1]
        assert self.previous is None or extends(sent, self.previous)
        self.previous = sent
        for merchant, shown in re.findall(r'dial "(\w)": (\d+)/', last_bar(sent)):
            assert int(shown) == self.reference[merchant]
        if total := re.search(r"all tools: (\d+)/", last_bar(sent)):
            assert int(total[1]) == self.reference.total()
        assert self.bar.state(body(self.messages())).calls.get("dial", 0) == self.reference.total()

    def attempt(self, merchant):
        allowed = self.reference[merchant] < PER_TARGET and self.reference.total() < TOTAL
        output = self.dial(merchant)
        assert isinstance(output, Refusal) is not allowed
        self.reference[merchant] += allowed
        return output

    @rule(merchants=st.lists(st.sampled_from("ABCD"), min_size=1, max_size=4))
    def batch(self, merchants):
        calls = [call("dial", self.call_id, merchant=merchant) for merchant in merchants]
        with self.inside():
            self.request(asks(*calls))
            self.turns.append(
                [asks(*calls), *(result(c, self.attempt(m)) for c, m in zip(calls, merchants, strict=True))]
            )

    @rule(merchant=st.sampled_from("ABCD"), size=st.integers(2, 5))
    def parallel_batch(self, merchant, size):
        calls = [call("dial", self.call_id, merchant=merchant) for _ in range(size)]
        with self.inside():
            self.request(asks(*calls))
        with ThreadPoolExecutor(size) as pool:
            outputs = list(pool.map(phone(self.chat)[0], [merchant] * size))
        ran = outputs.count("busy")
        assert ran == min(size, PER_TARGET - self.reference[merchant], TOTAL - self.reference.total())
        self.reference[merchant] += ran
        self.turns.append([asks(*calls), *map(result, calls, outputs)])

    @rule(merchant=st.sampled_from("ABCD"), tries=st.integers(2, 3))
    def retry(self, merchant, tries):
        made = call("dial", self.call_id, merchant=merchant)
        with self.inside():
            self.request(asks(made))
            self.turns.append([asks(made), result(made, [self.attempt(merchant) for _ in range(tries)][-1])])

    @rule()
    def user_turn(self):
        with self.inside():
            self.request(answer())
        self.turns.append([answer(), user("Go on.")])

    @precondition(lambda self: self.named)
    @rule(merchant=st.sampled_from("ABCD"))
    def crash_before_the_result_is_saved(self, merchant):
        with self.inside():
            self.request(asks(call("dial", self.call_id, merchant=merchant)))
            self.attempt(merchant)
        self.previous = None
        self.build()

    @precondition(lambda self: self.named and self.turns)
    @rule(keep=st.integers(0, 3), summarise=st.booleans())
    def trim_or_summarise(self, keep, summarise):
        self.turns = self.turns[max(len(self.turns) - keep, 0) :]
        if summarise:
            self.opening = user(f"Summary {len(self.model.requests)}")
        self.previous = None

    @precondition(lambda self: self.named and self.turns)
    @rule()
    def regenerate(self):
        self.turns.pop()
        self.previous = None

    @precondition(lambda self: self.named)
    @rule()
    def restart(self):
        self.build()


@pytest.mark.parametrize(("named", "url"), [(True, "memory://"), (True, "sqlite:///{}/state.db"), (False, "memory://")])
@pytest.mark.slow
def test_the_bar_agrees_with_a_plain_counter(named, url):
    machine = type("Machine", (Agent,), {"named": named, "url": url})
    examples = 15 if url.startswith("sqlite") else 60
    options = settings(max_examples=examples, stateful_step_count=20, deadline=None, derandomize=True, database=None)
    run_state_machine_as_test(machine, settings=options)


def test_a_history_that_is_taken_back_to_its_start_and_goes_the_same_way_keeps_its_prefix():
    agent = Agent()
    agent.start(call_id=None, scope="conversation")
    agent.user_turn()
    agent.parallel_batch(merchant="A", size=2)
    agent.regenerate()
    agent.regenerate()
    agent.user_turn()
    first = agent.previous
    agent.user_turn()
    agent.restart()
    agent.user_turn()
    assert extends(agent.previous, first)
    agent.teardown()
