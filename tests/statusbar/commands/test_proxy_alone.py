"""The proxy command with no SDK but `openai`, so that it also runs at our lowest bounds."""

import socket
import subprocess
import sys
import time

from openai import OpenAI

from tests.contract.endpoint import MODEL, Endpoint
from tests.contract.test_contract import ACME, last_bar
from tests.support.docs import ROOT


def test_the_proxy_holds_back_a_fourth_dial_streamed_or_not(tmp_path):
    config = tmp_path / "statusbar.toml"
    config.write_text('[[quotas]]\ntool = "dial"\nlimit = 3\n')
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    client = OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="scripted")
    with Endpoint() as model:
        flags = ["--upstream", model.url, "--port", str(port), "--config", config]
        proxy = subprocess.Popen(
            [sys.executable, "-c", "from statusbar.cli import app; app()", "proxy", *flags], cwd=ROOT
        )
        try:
            while not is_listening(port):
                assert proxy.poll() is None
                time.sleep(0.05)
            for stream in False, True:
                prompt = model.script(*[[ACME]] * 4)
                assert dials_of(client, prompt, stream) == 3
                assert "3/3" in last_bar(model.requests[prompt][3])
        finally:
            proxy.terminate()
            proxy.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def dials_of(client, prompt, stream):
    messages = [{"role": "user", "content": prompt}]
    while True:
        if stream:
            with client.chat.completions.stream(model=MODEL, messages=messages) as events:
                completion = events.get_final_completion()
        else:
            completion = client.chat.completions.create(model=MODEL, messages=messages)
        if not (message := completion.choices[0].message).tool_calls:
            return sum(one["role"] == "tool" for one in messages)
        messages.append(message.to_dict())
        messages += [{"role": "tool", "tool_call_id": call.id, "content": "busy"} for call in message.tool_calls]
