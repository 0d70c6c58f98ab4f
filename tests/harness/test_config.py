from pathlib import Path

import pytest

from harness.config import AgentConfig, connect

TEXT = """
[defaults]
model = "default"
timeout = 5

[profiles.coding]
model = "编码"
base_url = "http://coder.invalid/v1"
api_key_env = "CODER_KEY"
"""


def load(text, encoding="utf-8"):
    Path("agent.toml").write_bytes(text.encode(encoding))
    return AgentConfig.load(Path("agent.toml"))


def test_flags_beat_the_profile_which_beats_the_environment_and_the_defaults(monkeypatch):
    config = load(TEXT)
    assert config.resolve(None).model == "default"
    monkeypatch.setenv("STATUSBAR_MODEL", "general")
    monkeypatch.setenv("STATUSBAR_MODEL_FAST", "small")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://ambient.invalid/v1")
    assert [config.resolve(name).model for name in (None, "planning", "fast")] == ["general", "general", "small"]
    assert config.resolve(None).base_url == "http://ambient.invalid/v1"
    coding = config.resolve("coding", model=None)
    assert (coding.model, coding.timeout, coding.max_steps) == ("编码", 5, 60)
    assert coding.base_url == "http://coder.invalid/v1"
    assert config.resolve("coding", model="flag").model == "flag"


def test_a_profile_uses_its_own_key_and_never_falls_back_on_another(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    coding = load(TEXT).resolve("coding")
    with pytest.raises(ValueError, match="CODER_KEY is not set"):
        connect(coding, print)
    monkeypatch.setenv("CODER_KEY", "for-coder\n")
    assert connect(coding, print)[0].api_key == "for-coder"


def test_a_byte_order_mark_and_crlf_change_nothing():
    assert load(TEXT.replace("\n", "\r\n"), "utf-8-sig") == load(TEXT)


@pytest.mark.parametrize(
    ("text", "encoding", "place"),
    [
        ("[profiles.fast]\nmodle = 'x'", "utf-8", "profiles.fast.modle"),
        ("[defaults]\nmax_steps = '3'", "utf-8", "defaults.max_steps"),
        ("[mcp_servers.web]", "utf-8", "mcp_servers.web.*either command or url"),
        ("\nmodel = ", "utf-8", "Invalid value"),
        ("version = 2", "utf-8", "version"),
        (TEXT, "utf-16", "not UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_place(text, encoding, place):
    with pytest.raises(ValueError, match=f"agent.toml: {place}"):
        load(text, encoding)


def test_the_users_own_file_is_found_but_none_in_the_current_folder(tmp_path):
    for name in ("config.toml", "statusbar-agent.toml"):
        Path(name).write_text(TEXT)
    assert AgentConfig.load(None) == AgentConfig()
    (tmp_path / "settings/statusbar-agent").mkdir(parents=True)
    Path("config.toml").rename(tmp_path / "settings/statusbar-agent/config.toml")
    assert AgentConfig.load(None).defaults.model == "default"


def test_the_manuals_example_loads():
    page = (Path(__file__).parents[2] / "docs/reference/harness.md").read_text(encoding="utf-8")
    config = load(page.split("```toml\n")[1].split("```")[0])
    assert config.resolve("coding").max_steps == 80
    assert config.mcp_servers["search"].address() == ["python", "search_server.py"]
