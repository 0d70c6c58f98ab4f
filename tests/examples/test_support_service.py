"""The example service over loopback: four real uvicorn workers, a real PostgreSQL and its scripted model."""

import ast
import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace
from uuid import uuid4

import httpx2
import pytest
import uvicorn

from benchmarks.stress.ports import free_port
from examples.support_service import scripted_model
from tests.support.chat import extends, last_bar
from tests.support.docs import ROOT

pytestmark = pytest.mark.slow

WORKERS = 4
SUPERVISOR = {"x-supervisor-key": "secret"}
ANN, BOB = "verify customer=ann postcode=94103", "verify customer=bob postcode=10001"


@pytest.fixture(scope="module")
def model():
    """The example's own model, whose requests are kept. It holds its answer open while `may_end` is clear."""
    model = SimpleNamespace(port=free_port(), requests=[], may_end=threading.Event(), was_let_go=None)
    model.may_end.set()
    chunks = scripted_model.chunks

    def watched(request):
        model.requests.append(request)
        for chunk in chunks(request):
            yield chunk
            if chunk["choices"] and "content" in chunk["choices"][0]["delta"]:
                model.was_let_go = model.may_end.wait(30)

    server = uvicorn.Server(uvicorn.Config(scripted_model.app, port=model.port, log_config=None))
    thread = threading.Thread(target=server.run, daemon=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scripted_model, "chunks", watched)
        thread.start()
        yield model
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def database(postgres_server):
    name = f"support_{uuid4().hex}"
    with postgres_server.client() as client:
        client.execute(f"CREATE DATABASE {name}")
    return f"{postgres_server.url.rpartition('/')[0]}/{name}"


class Service:
    def __init__(self, url, database, log):
        self.url, self.database, self.log = url, database, log

    def request(self, method, path, **options):
        """On a new connection, so that any worker may take it."""
        return httpx2.request(method, self.url + path, timeout=120, trust_env=False, verify=False, **options)

    def send(self, ticket, *calls):
        """`ticket` is "tenant/id"."""
        path = f"/{ticket.replace('/', '/tickets/')}/messages"
        return self.request("POST", path, json={"text": "; ".join(calls)}).raise_for_status()

    def ask(self, ticket, *calls):
        """The result of the last call."""
        return self.send(ticket, *calls).text.splitlines()[-1]

    def supervise(self, path, **body):
        return self.request("POST", path, json={"by": "sam", **body}, headers=SUPERVISOR).status_code

    def waiting(self, tenant):
        return [one for one in self.request("GET", "/approvals", headers=SUPERVISOR).json() if one["tenant"] == tenant]

    def sql(self, statement, *values):
        import psycopg

        with psycopg.connect(self.database) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def paid(self, tenant):
        return self.sql("SELECT order_id, usd FROM payments WHERE tenant = %s ORDER BY 1", tenant)


def zone_where_it_is(hour):
    """The sign in these zones' names is the opposite of their offset's."""
    return f"Etc/GMT{(datetime.now(UTC).hour - hour + 12) % 24 - 12:+d}"


@contextmanager
def serving(database, model, log, workers=WORKERS, **settings):
    port = free_port()
    environment = os.environ | {
        "SUPPORT_DATABASE": database,
        "SUPPORT_ZONES": json.dumps({"noon": zone_where_it_is(12), "midnight": zone_where_it_is(0)}),
        "SUPPORT_MODEL": "scripted",
        "SUPPORT_SUPERVISOR_KEY": "secret",
        "OPENAI_API_KEY": "scripted",
        "OPENAI_BASE_URL": f"http://127.0.0.1:{model.port}/v1",
        **settings,
    }
    command = [sys.executable, "-m", "uvicorn", "examples.support_service.app:app", "--port", str(port)]
    command += ["--workers", str(workers), "--timeout-worker-healthcheck", "120"]
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 180
        while log.read_text().count("startup complete") < workers or "running on" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            assert "Traceback" not in log.read_text()
            time.sleep(0.1)
        yield Service(f"http://127.0.0.1:{port}", database, log)
    finally:
        process.terminate()
        process.wait(60)
    assert log.read_text().count("Traceback") == log.read_text().count("RaiseException: planted"), log.read_text()
    assert "LimitWarning" not in log.read_text()


@pytest.fixture(scope="module")
def service(database, model, tmp_path_factory):
    with serving(database, model, tmp_path_factory.mktemp("service") / "log") as service:
        yield service


def refund(order, usd, customer=None):
    return f"refund customer={customer or order.partition('-')[0]} order={order} usd={usd}"


def at_once(count, send):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(send, range(count)))


def test_the_rules_take_under_15_lines():
    policy = ast.parse((ROOT / "examples/support_service/policy.py").read_text())
    named = {ast.unparse(one.targets[0]): one for one in policy.body if isinstance(one, ast.Assign)}
    named |= {one.name: one for one in policy.body if isinstance(one, ast.FunctionDef)}
    parts = [named[name] for name in ("DAY", "ZONES", "is_daytime", "RULES", "QUOTAS", "BUDGET", "bar")]
    assert sum(part.end_lineno - part.lineno + 1 for part in parts) < 15


def test_a_refund_needs_its_own_customer_verified_in_its_own_ticket(service, model):
    assert "until verify" in service.ask("who/1", refund("ann-1", 10))
    assert "did not pass" in service.ask("who/1", "verify customer=ann postcode=0", refund("ann-1", 10))
    assert "did not pass the check" in last_bar(model.requests[-2])
    assert "until verify" in service.ask("who/2", BOB, refund("ann-1", 10))
    assert "until verify" in service.ask("who/3", refund("bob-1", 10))
    assert service.paid("who") == []
    service.ask("who/1", ANN)
    assert "refunded" in service.ask("who/1", refund("ann-1", 10))
    assert service.paid("who") == [("ann-1", 10)]


def test_concurrent_retries_on_all_four_workers_pay_an_order_once(service):
    """The system picks the worker, so new orders are raced for until each worker has taken part."""
    workers, orders = set(), []
    while len(workers) < WORKERS and len(orders) < 20:
        orders.append(order := f"ann-{len(orders):02}")
        answers = at_once(12, lambda n, order=order: service.send(f"race/{order}-{n}", ANN, refund(order, 10)))
        workers |= {answer.headers["x-worker"] for answer in answers}
        told = Counter("already" in answer.text for answer in answers)
        assert told == {False: 1, True: 11}
    assert len(workers) == WORKERS
    assert service.paid("race") == [(order, 10) for order in orders]
    assert "already done" in service.ask("race/later", ANN, refund("ann-00", 11))
    assert "refunded" in service.ask("elsewhere/1", ANN, refund("ann-00", 10))


def test_a_refund_that_reports_a_failure_frees_its_order_and_its_share_of_the_cap(service, model):
    assert "no such order" in service.ask("firm/1", ANN, refund("bob-1", 150, "ann"))
    assert "refunded" in service.ask("firm/1", BOB, refund("bob-1", 20))
    assert " 20/1000" in last_bar(model.requests[-1])


def test_a_refund_that_gives_no_answer_is_not_repeated_until_it_is_settled(service):
    service.sql(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'planted'; END $$;"
        "CREATE TRIGGER fail BEFORE INSERT ON payments FOR EACH ROW EXECUTE FUNCTION fail()"
    )
    try:
        assert "gave no answer" in service.ask("lost/1", ANN, refund("ann-1", 10))
    finally:
        service.sql("DROP TRIGGER fail ON payments")
    assert "is unknown" in service.ask("lost/2", ANN, refund("ann-1", 10))
    assert service.supervise("/lost/orders/ann-1/settle", paid=False) == 204
    assert "refunded" in service.ask("lost/1", refund("ann-1", 10))
    assert service.supervise("/lost/orders/ann-1/settle", paid=False) == 409
    assert service.paid("lost") == [("ann-1", 10)]


def test_a_refund_above_200_dollars_runs_only_as_a_supervisor_has_approved_it(service, model):
    assert "refunded" in service.ask("big/1", ANN, refund("ann-1", 200))
    told = service.ask("big/1", refund("ann-2", 200.01))
    (request,) = service.waiting("big")
    assert request["id"] in told
    assert request["arguments"] == {"customer": "ann", "order": "ann-2", "usd": 200.01}
    approve = f"/approvals/{request['id']}/approve"
    assert service.request("GET", "/approvals").status_code == 403
    assert service.request("POST", approve, json={"by": "ann"}).status_code == 403
    assert "waiting" in service.ask("big/1", refund("ann-2", 200.01))

    assert service.supervise(approve) == 204
    assert "waiting" in service.ask("big/1", refund("ann-2", 750))
    assert "approved" in last_bar(model.requests[-2])
    assert "refunded" in service.ask("big/1", refund("ann-2", 200.01))
    assert service.supervise(approve) == 409
    assert service.paid("big") == [("ann-1", 200), ("ann-2", Decimal("200.01"))]


def test_a_rejected_refund_is_not_paid_and_the_model_reads_why(service):
    service.ask("no/1", ANN, refund("ann-1", 900))
    (request,) = service.waiting("no")
    assert service.supervise(f"/approvals/{request['id']}/reject", reason="the order cost $90") == 204
    assert "the order cost $90" in service.ask("no/1", refund("ann-1", 900))
    assert (service.waiting("no"), service.paid("no")) == ([], [])
    assert "refunded" in service.ask("no/1", refund("ann-1", 90))


def test_tickets_share_their_tenants_daily_cap_to_the_cent(service, model):
    at_once(12, lambda n: service.ask(f"busy/{n}", ANN, refund(f"ann-{n}", 166.66)))
    assert [usd for _, usd in service.paid("busy")] == [Decimal("166.66")] * 6
    assert "0.04 is left" in service.ask("busy/last", BOB, refund("bob-1", 0.05))
    assert "refunded" in service.ask("busy/last", refund("bob-1", 0.04))
    assert service.ask("busy/last", refund("bob-2", -100)).startswith("Error")
    assert "refunded" in service.ask("idle/last", ANN, refund("ann-1", 5))
    assert "bob" not in json.dumps(model.requests[-1])

    assert service.request("POST", "/busy/grants", json={"usd": 50}).status_code == 403
    assert service.supervise("/busy/grants", usd=50) == 204
    assert "refunded" in service.ask("busy/last", refund("bob-2", 50))
    assert "Not run" in service.ask("busy/last", refund("bob-3", 0.01))
    assert sum(usd for _, usd in service.paid("busy")) == 1050


def test_a_shop_dials_only_in_its_daytime_and_the_model_is_told_before_it_calls(service, model):
    assert "dialled" in service.ask("noon/1", "dial customer=ann")
    assert "from 9 to 17" not in json.dumps(model.requests[-1])
    assert "from 9 to 17" in service.ask("midnight/1", "dial customer=ann")
    assert "from 9 to 17" in last_bar(model.requests[-2])
    assert service.sql("SELECT tenant, customer FROM dials") == [("noon", "ann")]


def test_each_request_of_a_ticket_extends_the_last(service, model):
    model.requests.clear()
    for call in (ANN, refund("ann-1", 10), refund("ann-1", 10)):
        service.ask("steady/1", call)
    assert len(model.requests) == 6
    assert all(map(extends, model.requests[1:], model.requests))


def test_the_answer_arrives_while_the_model_is_still_writing(service, model):
    model.may_end.clear()
    url = f"{service.url}/live/tickets/1/messages"
    with httpx2.stream("POST", url, json={"text": ANN}, timeout=60, trust_env=False) as answer:
        for _ in answer.iter_text():
            model.may_end.set()
    assert model.was_let_go


def test_a_ticket_that_goes_on_and_on_is_ended_by_the_budget(service, model):
    model.requests.clear()
    answers = [service.ask("long/1", *[refund(f"ann-{turn}-{n}", 1) for n in range(14)]) for turn in range(3)]
    assert ["colleague" in answer for answer in answers] == [False, False, True]
    assert len(model.requests) == 40


def test_observing_refuses_nothing_and_enforcing_starts_from_what_it_saw(service, database, model, tmp_path):
    model.requests.clear()
    with serving(database, model, tmp_path / "log", workers=1, SUPPORT_MODE="observe") as observing:
        assert "refunded" in observing.ask("new/1", ANN, refund("ann-1", 100))
        assert "would_refuse" not in observing.log.read_text()
        assert "refunded" in observing.ask("new/1", refund("ann-2", 1000))
        assert "would_refuse: daily in '1' of 'new'" in observing.log.read_text()
    assert "agent_status" not in json.dumps(model.requests)
    assert "already done" in service.ask("new/1", refund("ann-1", 0.01))
    assert "1100/1000" in last_bar(model.requests[-2])
