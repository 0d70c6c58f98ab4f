"""The proxy as an HTTP server: what passes through, what is dropped, and its limits."""

import gzip
import json
import logging
import socket
import sys
import threading
from http.client import HTTPConnection

import httpx2
import pytest

from tests.support import chat
from tests.support.proxy import ACME, NAMED, ONE_DIAL, Chat, on_loopback

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ROUTE = "/v1/chat/completions"
HELLO = chat.body([chat.user()])
NO_DIALS = ONE_DIAL.replace("1", "0")


class Recorder:
    def __init__(self, status=200, headers=None, content=b'{"choices": [] }'):
        self.requests = []
        self.status, self.content = status, content
        self.headers = {"content-type": "application/json", "content-length": str(len(content)), **(headers or {})}

    def __call__(self, request):
        self.requests.append(request)
        return httpx2.Response(self.status, headers=self.headers, stream=httpx2.ByteStream(self.content))


def status_of(http, target, **headers):
    """Sends the target exactly as it is written."""
    connection = HTTPConnection(http.base_url.host, http.base_url.port, timeout=10)
    try:
        connection.request("GET", target, headers=headers)
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.parametrize(
    ("upstream", "path", "sent"),
    [
        ("http://model.test", "/v1/models?limit=1", "/v1/models?limit=1"),
        ("http://model.test/v1/", "/v1/models", "/v1/models"),
        ("http://model.test/v1", "/models", "/v1/models"),
        ("http://model.test/api/v1", "/v1/files/a%2Fb", "/api/v1/files/a%2Fb"),
        ("http://model.test/anthropic", "/v1/messages/count_tokens", "/anthropic/v1/messages/count_tokens"),
    ],
)
def test_other_routes_pass_through_untouched(proxy, upstream, path, sent):
    server = Recorder(201, content=b"\xff made")
    response = proxy(server, upstream=upstream).post(path, content=b"\x00 any")
    assert (response.status_code, response.content) == (201, b"\xff made")
    assert (server.requests[0].url, server.requests[0].content) == (f"http://model.test{sent}", b"\x00 any")


@pytest.mark.parametrize("path", [ROUTE, "/v1/embeddings"])
@pytest.mark.parametrize("status", [200, 401, 429, 529])
def test_status_body_and_rate_limit_headers_pass_through(proxy, path, status):
    limits = {"retry-after": "7", "x-ratelimit-remaining-tokens": "0"}
    server = Recorder(status, limits)
    response = proxy(server).post(path, json=HELLO)
    assert (response.status_code, response.content, len(server.requests)) == (status, server.content, 1)
    assert limits.items() <= dict(response.headers).items()


@pytest.mark.parametrize("path", [ROUTE, "/v1/embeddings"])
def test_the_key_goes_upstream_but_not_hop_by_hop_headers_ours_or_another_callers_cookie(proxy, path):
    server = Recorder(headers={"connection": "x-hop", "x-hop": "1", "keep-alive": "5", "set-cookie": "who=ann"})
    http = proxy(server)
    private = {**NAMED, "connection": "x-mine", "x-mine": "1", "te": "trailers", "proxy-authorization": "x"}
    response = http.post(path, json=HELLO, headers={**private, "authorization": "Bearer sk-ann"})
    sent = server.requests[0].headers
    assert (sent["authorization"], sent["host"]) == ("Bearer sk-ann", "model.test")
    assert not any(name in sent for name in private)
    assert not any(name in response.headers for name in ("connection", "x-hop", "keep-alive"))
    http.cookies.clear()
    http.post(path, json=HELLO)
    assert "cookie" not in server.requests[1].headers


@pytest.mark.parametrize(("path", "encoding"), [(ROUTE, None), ("/v1/embeddings", "gzip")])
def test_a_compressed_reply_arrives_with_headers_that_fit_it(live_proxy, path, encoding):
    body = chat.completion(chat.answer())
    server = Recorder(headers={"content-encoding": "gzip"}, content=gzip.compress(json.dumps(body).encode()))
    response = live_proxy(server).post(path, json=HELLO)
    assert (response.json(), response.headers.get("content-encoding")) == (body, encoding)


def test_a_hidden_turn_does_not_reuse_the_idempotency_key(proxy):
    model, keys = Chat([ACME]), []
    http = proxy(lambda request: keys.append(request.headers.get("idempotency-key")) or model.handle(request), NO_DIALS)
    http.post(ROUTE, json=HELLO, headers={"idempotency-key": "once"})
    assert keys == ["once", None]


@pytest.mark.parametrize("path", ["/chat/completions", "/v1//chat//completions/", "/v1/Chat/%63ompletions"])
def test_other_spellings_of_a_route_are_judged_too(proxy, path):
    response = proxy(Chat([ACME]).handle, NO_DIALS).post(path, content=json.dumps(HELLO))
    assert response.json()["choices"][0]["message"]["content"] == "Done."


def test_neither_a_redirect_nor_a_path_leads_to_another_server(live_proxy):
    other = Recorder()
    with on_loopback(other) as elsewhere:
        server, host = Recorder(307, {"location": f"{elsewhere}{ROUTE}"}), elsewhere.removeprefix("http://")
        http = live_proxy(server, path="")
        assert http.get("/v1/models").headers["location"].startswith(elsewhere)
        assert http.post(ROUTE, json=HELLO, follow_redirects=True).status_code == 307
        for target in (f"//{host}/x", f"/@{host}/x", f"/{elsewhere}/x", f"/\\{host}/x"):
            assert status_of(http, target, host=host) == 307
        for target in (f"{elsewhere}/x", f"@{host}/x", "/v1/../admin", "/v1/%2e%2e/admin"):
            assert status_of(http, target, host=host) in (400, 404)
    assert (len(server.requests), other.requests) == (6, [])


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [
        ({"content": b'{"messages": ['}, 400, "not JSON"),
        ({"content": b"\xff"}, 400, "not JSON"),
        ({"json": [1]}, 400, "JSON object"),
        ({"json": {"model": "m"}}, 400, "'messages' list"),
        ({"content": b'{"messages":' + b"[" * 300 + b"]" * 300 + b"}"}, 400, "nested"),
        ({"content": b"[" * 9_000}, 400, "statusbar proxy"),
        ({"content": b" " * 10_001}, 413, "10,000 bytes"),
        ({"content": [b" " * 6_000] * 2}, 413, "10,000 bytes"),
        ({"content": b"{}", "headers": {"content-encoding": "br"}}, 415, "gzip or zstd"),
        ({"content": b"{}", "headers": {"content-encoding": "zstd"}}, 400, "not valid zstd"),
        ({"content": gzip.compress(b"{}")[:-4], "headers": {"content-encoding": "gzip"}}, 400, "not valid gzip"),
        ({"content": gzip.compress(b" " * 10**6), "headers": {"content-encoding": "gzip"}}, 413, "unpacked"),
        ({"content": zstd.compress(b" " * 10**7), "headers": {"content-encoding": "zstd"}}, 413, "unpacked"),
        ({"json": HELLO, "headers": {"x-statusbar-conversation": ""}}, 400, "1 to 200"),
        ({"json": HELLO, "headers": {"x-statusbar-conversation": "x" * 201}}, 400, "1 to 200"),
    ],
)
def test_a_bad_request_is_told_why_and_not_sent(proxy, sent, status, cause):
    server = Recorder()
    response = proxy(server, max_body=10_000).post(ROUTE, **sent)
    assert (response.status_code, server.requests) == (status, [])
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize("path", [ROUTE, "/v1/messages", "/v1/responses"])
def test_messages_of_unknown_shapes_are_the_upstreams_to_reject(proxy, path):
    odd = [
        None,
        7,
        {"role": "assistant", "content": 7, "tool_calls": 7},
        {"type": []},
        {"role": "user", "content": [7]},
    ]
    field, server = "input" if "responses" in path else "messages", Recorder(422)
    assert proxy(server).post(path, json={field: odd}).status_code == 422
    assert json.loads(server.requests[0].content)[field][:4] == odd[:4]


@pytest.mark.parametrize("content", [b"<html>", b"[]", b'{"choices": [7]}'])
def test_a_reply_that_cannot_be_judged_is_not_passed_on(proxy, content):
    response = proxy(Recorder(content=content)).post(ROUTE, json=HELLO)
    assert (response.status_code, response.json()["error"]["code"]) == (502, "bad_reply")


def test_a_silent_upstream_and_a_silent_agent_time_out(live_proxy):
    over = threading.Event()
    http = live_proxy(lambda request: over.wait(10) and Recorder()(request), timeout=0.2)
    assert http.post(ROUTE, json=HELLO).status_code == 504
    over.set()
    with socket.create_connection((http.base_url.host, http.base_url.port), timeout=10) as agent:
        agent.sendall(b"POST /v1/messages HTTP/1.1\r\nhost: proxy\r\ncontent-length: 9\r\n\r\n{")
        assert agent.recv(12) == b"HTTP/1.1 408"


def test_health_does_not_ask_the_upstream_and_its_failure_quotes_no_key(proxy, caplog):
    def fail(request):
        raise httpx2.ConnectError(f"{request.url} {request.headers['authorization']}")

    caplog.set_level(logging.DEBUG, "statusbar")
    http = proxy(fail)
    assert http.get("/health").json() == {"status": "ok"}
    response = http.post(f"{ROUTE}?key=sk-query", json=HELLO, headers={"authorization": "Bearer sk-header"})
    assert response.status_code == 502 and "ConnectError" in caplog.text
    assert "sk-" not in response.text + caplog.text


@pytest.mark.parametrize(("encoding", "codec"), [("gzip", gzip), ("zstd", zstd)])
def test_a_compressed_request_gets_its_bar_and_goes_on_unpacked(proxy, encoding, codec):
    server, asked = (
        Recorder(content=json.dumps(chat.completion(chat.answer())).encode()),
        chat.body([chat.user(), *chat.dials("Acme")]),
    )
    content = codec.compress(json.dumps(asked).encode())
    assert proxy(server).post(ROUTE, content=content, headers={"content-encoding": encoding}).is_success
    assert "content-encoding" not in server.requests[0].headers
    assert "1/3" in chat.last_bar(json.loads(server.requests[0].content))
