"""The example service over loopback: real uvicorn workers, a real Redis and a scripted model."""

import json
import os
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from benchmarks.stress.ports import free_port
from tests.support.chat import asks, call, extends, last_bar, stream_events
from tests.support.docs import ROOT

pytestmark = pytest.mark.slow

WORKERS = 3
SUPERVISOR = {"x-supervisor-key": "secret"}


def chunk(**fields):
    envelope = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    return f"data: {json.dumps(envelope | fields)}\n\n".encode()


class Obedient(BaseHTTPRequestHandler):
    """Makes the calls that the customer's first line lists, then answers with their results. "again" never stops."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        messages = request["messages"]
        asked = max(n for n, one in enumerate(messages) if one["role"] == "user" and one["content"].startswith("{"))
        order = json.loads(messages[asked]["content"].partition("\n")[0])
        results = [one["content"].partition("\n")[0] for one in messages[asked:] if one["role"] == "tool"]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        if order.get("again") or not results:
            calls = [call(tool, f"call_{uuid.uuid4().hex}", **arguments) for tool, arguments in order["calls"]]
            self.wfile.write(b"".join(stream_events(asks(*calls))[:-1]))
        else:
            for result in results:
                self.wfile.write(
                    chunk(choices=[{"index": 0, "delta": {"role": "assistant", "content": f"{result}\n"}}])
                )
                if order.get("pause"):
                    self.server.streamed.append(self.server.heard.wait(30))
            self.wfile.write(chunk(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}]))
        if request.get("stream_options", {}).get("include_usage"):
            usage = {"prompt_tokens": order.get("tokens", 100), "completion_tokens": 0, "total_tokens": 0}
            self.wfile.write(chunk(choices=[], usage=usage))
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), Obedient) as server:
        server.requests, server.streamed, server.heard = [], [], threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


class Service:
    def __init__(self, url, redis, log):
        self.url, self.redis, self.log, self.workers = url, redis, log, set()

    def post(self, path, **options):
        """On a new connection, so that any worker may take it."""
        return httpx2.post(self.url + path, timeout=120, trust_env=False, verify=False, **options)

    def ask(self, ticket, *calls, **order):
        """Whether each call ran. `ticket` is "tenant/id"."""
        return ["Not run" not in line for line in self.answer(ticket, *calls, **order).splitlines()]

    def answer(self, ticket, *calls, **order):
        path = f"/{ticket.replace('/', '/tickets/')}/messages"
        response = self.post(path, json={"text": json.dumps({"calls": calls, **order})}).raise_for_status()
        self.workers.add(response.headers["x-worker"])
        return response.text

    def sent(self, tenant):
        with self.redis.client() as client:
            return [json.loads(entry) for entry in client.lrange(f"outbox:{tenant}", 0, -1)]

    def refunded(self, tenant):
        return sum(Decimal(content) for kind, _, content in self.sent(tenant) if kind == "refund")


@contextmanager
def serving(mode, redis, model, log):
    port = free_port()
    environment = os.environ | {
        "SUPPORT_REDIS": redis.url,
        "SUPPORT_MODE": mode,
        "SUPPORT_MODEL": "scripted",
        "SUPPORT_SUPERVISOR_KEY": "secret",
        "OPENAI_API_KEY": "scripted",
        "OPENAI_BASE_URL": f"http://127.0.0.1:{model.server_port}/v1",
    }
    command = [sys.executable, "-m", "uvicorn", "examples.support_service.app:app", "--port", str(port)]
    command += ["--workers", str(WORKERS), "--timeout-worker-healthcheck", "120"]
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 180
        while log.read_text().count("startup complete") < WORKERS:
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            assert "Traceback" not in log.read_text()
            time.sleep(0.1)
        yield Service(f"http://127.0.0.1:{port}", redis, log)
    finally:
        process.terminate()
        process.wait(60)
    assert "Traceback" not in log.read_text()


@pytest.fixture(scope="module")
def service(redis_server, model, tmp_path_factory):
    with serving("enforce", redis_server, model, tmp_path_factory.mktemp("service") / "log") as service:
        yield service


def refund(usd, customer="ann"):
    return "refund", {"customer": customer, "usd": usd}


def contact(channel, customer="ann"):
    return f"send_{channel}", {"customer": customer, "text": "We are sorry."}


def test_tickets_on_all_workers_share_the_daily_cap_to_the_cent(service):
    with ThreadPoolExecutor(12) as pool:
        ran = [one for (one,) in pool.map(lambda n: service.ask(f"busy/{n}", refund(33.33)), range(36))]
    assert (sum(ran), service.refunded("busy")) == (15, Decimal("499.95"))
    assert len(service.workers) > 1
    assert service.ask("busy/last", refund(0.06), refund(0.05), refund(0.01)) == [False, True, False]
    assert service.refunded("busy") == 500


def test_tenants_and_customers_do_not_share_a_cap_or_a_ticket(service, model):
    assert service.ask("north/1", refund(500), refund(1, " Ann "), refund(70, "bob")) == [True, False, True]
    assert service.ask("south/1", refund(499)) == [True]
    assert "499/500" in last_bar(model.requests[-1])
    assert "bob" not in json.dumps(model.requests[-1])


def test_email_and_sms_share_one_count_and_each_request_extends_the_last(service, model):
    model.requests.clear()
    assert [service.ask("mail/1", contact(channel)) for channel in ("email", "sms", "sms")] == [[True], [True], [False]]
    assert [kind for kind, _, _ in service.sent("mail")] == ["email", "sms"]
    assert "2/2" in last_bar(model.requests[3])
    assert all(map(extends, model.requests[1:], model.requests))


def test_only_a_supervisor_can_allow_more_and_only_for_one_customer(service, model):
    assert service.ask("kind/1", refund(650)) == [False]
    grant = {"rule": "refunds", "customer": "ann", "amount": "150"}
    assert service.post("/kind/grants", json=grant).status_code == 403
    assert service.post("/kind/grants", json=grant | {"rule": "gifts"}, headers=SUPERVISOR).status_code == 422
    assert service.post("/kind/grants", json=grant, headers=SUPERVISOR).status_code == 204
    assert service.ask("kind/1", refund(650), refund(0.01), refund(650, "bob")) == [True, False, False]
    assert "650/650" in last_bar(model.requests[-1])
    assert service.ask("other/1", refund(650)) == [False]


def test_a_negative_refund_earns_no_credit(service):
    assert service.answer("sly/1", refund(-100)).startswith("Error")
    assert service.ask("sly/1", refund(501)) == [False]
    assert service.sent("sly") == []


def test_the_answer_arrives_while_the_model_is_still_writing(service, model):
    body = {"text": json.dumps({"calls": [refund(1)], "pause": True})}
    with httpx2.stream("POST", f"{service.url}/live/tickets/1/messages", json=body, timeout=60, trust_env=False) as got:
        for _ in got.iter_text():
            model.heard.set()
    assert model.streamed == [True]


def test_a_model_that_never_stops_is_ended_by_the_budget(service, model):
    model.requests.clear()
    assert "colleague" in service.answer("long/1", refund(1), again=True, tokens=60_000)
    assert (len(model.requests), service.refunded("long")) == (3, 2)


def test_observing_refuses_nothing_and_enforcing_starts_from_its_sums(service, redis_server, model, tmp_path):
    model.requests.clear()
    with serving("observe", redis_server, model, tmp_path / "log") as observing:
        assert observing.ask("new/1", refund(400)) == [True]
        assert "would_refuse" not in observing.log.read_text()
        assert observing.ask("new/1", refund(200)) == [True]
        assert "would_refuse: refunds for 'ann' of 'new'" in observing.log.read_text()
        assert "LimitWarning" not in observing.log.read_text()
    assert "agent_status" not in json.dumps(model.requests)
    assert service.ask("new/1", refund(0.01)) == [False]
    assert "600/500" in last_bar(model.requests[-1])
    assert service.refunded("new") == 600
