"""Edictum's rules, through its LangChain adapter, for the cases on side effects."""

import asyncio
import json
from typing import Any
from uuid import uuid4

from edictum import Decision, Edictum, postcondition, precondition
from edictum.adapters.langchain import LangChainAdapter
from edictum.approval import ApprovalDecision, ApprovalRequest, ApprovalStatus
from edictum.storage import MemoryBackend
from langchain.agents.middleware import wrap_tool_call

from benchmarks.peers.effect_rig import HOURS, LARGE, Arm, Shop, Worker, errors_as_results

_RULESET = "apiVersion: edictum/v1\nkind: Ruleset\nmetadata: {name: shop}\ndefaults: {mode: enforce}\nrules:\n"
_ASK = """
  - id: large
    type: pre
    tool: refund
    when: {args.usd: {gt: %d}}
    then: {action: ask, message: A large refund needs approval., timeout_action: %s}
"""
_ONE_REFUND = """
  - id: once
    type: session
    limits: {max_calls_per_tool: {refund: 1}}
    then: {action: block, message: A refund has been made.}
"""
_REDACT = r"""
  - id: email
    type: post
    tool: look_up
    when: {output.text: {matches: '\w+@[\w.]+'}}
    then: {action: redact, message: An address was removed.}
"""
_WORKFLOW = """
apiVersion: edictum/v1
kind: Workflow
metadata: {name: verify-first}
stages:
  - id: verify
    tools: [verify]
    exit: [{condition: 'mcp_result_matches("verify", "verified", "True")', message: Verify the customer first.}]
  - id: refund
    entry: [{condition: 'stage_complete("verify")'}]
    tools: [verify, refund]
"""


class _Queue:
    """An `ApprovalBackend` that all workers share, in place of the queue on Edictum's server."""

    def __init__(self) -> None:
        self.answers: dict[str, asyncio.Future[ApprovalStatus]] = {}
        self.has_request = asyncio.Event()

    async def request_approval(
        self, tool_name: str, tool_args: dict[str, Any], message: str, **options: Any
    ) -> ApprovalRequest:
        self.answers[id := uuid4().hex] = asyncio.get_running_loop().create_future()
        self.has_request.set()
        return ApprovalRequest(id, tool_name, tool_args, message, options["timeout"], options["timeout_action"])

    async def wait_for_decision(self, approval_id: str, timeout: int | None = None) -> ApprovalDecision:
        status = await asyncio.shield(self.answers[approval_id])  # a request outlives the worker that made it
        return ApprovalDecision(status is ApprovalStatus.APPROVED, status=status)

    def answer(self, status: ApprovalStatus) -> None:
        next(answer for answer in self.answers.values() if not answer.done()).set_result(status)


class EdictumArm(Arm):
    """Its nearest to "once" is a limit of one refund in a session. A call waits for a person inside its run."""

    def __init__(self, shop: Shop) -> None:
        super().__init__(shop)
        self.backend, self._queue = MemoryBackend(), _Queue()  # type: ignore[no-untyped-call]
        self._runs: dict[str, asyncio.Task[None]] = {}

    def guard(self) -> Edictum:
        @precondition("dial")  # type: ignore[untyped-decorator]
        def hours(call: Any) -> Decision:
            return Decision.pass_() if self.shop.is_daytime() else Decision.fail(HOURS)

        if (need := self.shop.need) == "hours":
            return Edictum(rules=[hours], backend=self.backend)
        ask = _ASK % (LARGE, "allow" if need == "approval by default" else "block")
        return Edictum.from_yaml_string(
            _RULESET + {"once": _ONE_REFUND, "redaction": _REDACT}.get(need, ask),
            tools={"look_up": {"side_effect": "read"}},
            backend=self.backend,
            approval_backend=self._queue,
            workflow_content=_WORKFLOW if need == "verify" else None,
        )

    def middleware(self, ticket: str) -> list[Any]:
        """The errors become results first, because the adapter does not count a call that raises."""
        return [wrap_tool_call(LangChainAdapter(self.guard(), ticket).as_async_tool_wrapper()), errors_as_results()]

    async def go(self, worker: Worker, given: Any) -> None:
        self._runs[worker.ticket] = asyncio.create_task(worker.run(given))
        await self._until_idle(worker)

    async def approve(self, worker: Worker, *, usd: int | None = None) -> None:
        self._queue.answer(ApprovalStatus.APPROVED)
        await (self._until_idle(worker) if worker.ticket in self._runs else self.go(worker, None))

    async def stop(self, worker: Worker) -> None:
        (run := self._runs.pop(worker.ticket)).cancel()
        await asyncio.wait([run])

    async def leave_unanswered(self, worker: Worker) -> None:
        self._queue.answer(ApprovalStatus.TIMEOUT)
        await self._until_idle(worker)

    async def _until_idle(self, worker: Worker) -> None:
        run, asked = self._runs[worker.ticket], asyncio.create_task(self._queue.has_request.wait())
        await asyncio.wait([run, asked], return_when=asyncio.FIRST_COMPLETED)
        asked.cancel()
        self._queue.has_request.clear()
        if run.done():
            run.result()


class EdictumWithCode(EdictumArm):
    """Its Python rules keep their own state for each order and customer, in its storage backend."""

    def guard(self) -> Edictum:
        store = self.backend

        @precondition("refund")  # type: ignore[untyped-decorator]
        async def claim(call: Any) -> Decision:
            is_first = await store.increment(f"order:{call.args['order']}") == 1
            return Decision.pass_() if is_first else Decision.fail("This order may have been refunded.")

        @postcondition("refund")  # type: ignore[untyped-decorator]
        async def free(call: Any, result: Any) -> Decision:
            if "declined" in result.content:
                await store.delete(f"order:{call.args['order']}")
            return Decision.pass_()

        @postcondition("verify")  # type: ignore[untyped-decorator]
        async def remember(call: Any, result: Any) -> Decision:
            await store.set(f"{call.run_id}:{call.args['customer']}", str(json.loads(result.content)["verified"]))
            return Decision.pass_()

        @precondition("refund")  # type: ignore[untyped-decorator]
        async def verified(call: Any) -> Decision:
            has_passed = await store.get(f"{call.run_id}:{call.args['customer']}") == "True"
            return Decision.pass_() if has_passed else Decision.fail("Verify the customer first.")

        rules = {"once": [claim, free], "verify": [remember, verified]}.get(self.shop.need)
        return Edictum(rules=rules, backend=store) if rules else super().guard()
