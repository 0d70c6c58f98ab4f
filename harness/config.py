"""The command's settings: flags, then the chosen profile, then the environment, then the file's defaults."""

import os
import tomllib
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any, Self

import typer
from openai import OpenAI
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from harness.results import problems_text

MAX_CONFIG_BYTES = 1_000_000


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Profile(_Table):
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    max_steps: int | None = Field(default=None, ge=1)
    instructions: str = ""
    read_only: bool = False
    timeout: float = Field(default=600, gt=0)
    retries: int = Field(default=4, ge=0)
    extra_body: dict[str, Any] = {}


class McpServer(_Table):
    command: str | None = None
    args: list[str] = []
    url: str | None = Field(default=None, pattern="^https?://")
    env: dict[str, str] = {}
    pass_env: list[str] = []
    prefix: str = ""
    timeout: float = Field(default=60, gt=0)

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command or url")
        if self.url and (self.args or self.env or self.pass_env):
            raise ValueError("args, env and pass_env go with command, not with url")
        return self

    def address(self) -> str | list[str]:
        return self.url or [self.command or "", *self.args]

    def environment(self) -> dict[str, str]:
        if missing := [name for name in self.pass_env if name not in os.environ]:
            raise ValueError(f"the MCP server {self.command} needs {', '.join(missing)} in the environment")
        return self.env | {name: os.environ[name] for name in self.pass_env}


# These name no model: which one plans well or answers fast depends on the user's provider.
BUILT_IN_PROFILES = {
    "planning": Profile(
        max_steps=20,
        read_only=True,
        instructions="Study the task and reply with a numbered plan. Change nothing.",
    ),
    "coding": Profile(
        max_steps=60,
        instructions="Keep a TODO list for work of several parts. Read code before you change it, and check your work.",
    ),
    "fast": Profile(max_steps=8, instructions="Use as few steps as you can, and answer briefly."),
}


class AgentConfig(_Table):
    version: int = Field(default=1, ge=1, le=1)
    defaults: Profile = Profile()
    profiles: dict[str, Profile] = {}
    mcp_servers: dict[str, McpServer] = {}

    @classmethod
    def load(cls, path: Path | None) -> Self:
        """The default is never in the current folder: the file can start programs, and the model may write there."""
        if path is None:
            path = Path(typer.get_app_dir("statusbar-agent"), "config.toml")
            if not path.exists():
                return cls()
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise ValueError(f"{path}: larger than the limit of {MAX_CONFIG_BYTES:,} bytes")
        try:
            return cls.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except UnicodeDecodeError as error:
            raise ValueError(f"{path}: not UTF-8 text; save it as UTF-8") from error
        except RecursionError as error:
            raise ValueError(f"{path}: nested too deeply") from error
        except (tomllib.TOMLDecodeError, ValidationError) as error:
            raise ValueError(f"{path}: {problems_text(error)}") from error

    def resolve(self, profile: str | None, **flags: Any) -> Profile:
        known = BUILT_IN_PROFILES | self.profiles
        if profile is not None and profile not in known:
            raise ValueError(f"there is no profile {profile!r}; choose from {', '.join(known)}")
        name = profile or ""
        model = os.getenv(f"STATUSBAR_MODEL_{name.upper()}") or os.getenv("STATUSBAR_MODEL")
        layers = [
            _given(self.defaults),
            {"model": model or None, "base_url": os.getenv("OPENAI_BASE_URL") or None},
            _given(BUILT_IN_PROFILES.get(name)),
            _given(self.profiles.get(name)),
            flags,
        ]
        try:
            return Profile(**{key: value for layer in layers for key, value in layer.items() if value is not None})
        except ValidationError as error:
            raise ValueError(problems_text(error)) from error

    def key_variables(self) -> set[str]:
        names = {profile.api_key_env for profile in (self.defaults, *self.profiles.values()) if profile.api_key_env}
        return names.union(*(server.pass_env for server in self.mcp_servers.values()))


def _given(profile: Profile | None) -> dict[str, Any]:
    return profile.model_dump(exclude_unset=True) if profile else {}


def connect(profile: Profile, on_retry: Callable[[Any], None]) -> tuple[OpenAI, str]:
    """The client and the model's name. The SDK does the backoff on 429, 5xx and lost connections."""
    if not profile.model:
        raise ValueError("no model is named: pass --model, set STATUSBAR_MODEL, or give the profile a model")
    if profile.base_url and not profile.base_url.startswith(("http://", "https://")):
        raise ValueError("the base URL must start with http:// or https://")
    variable = profile.api_key_env or "OPENAI_API_KEY"
    key = os.getenv(variable, "").strip()
    if not key and (profile.api_key_env or not profile.base_url):
        raise ValueError(f"{variable} is not set (a local server given with --base-url needs no key)")
    if not (key.isascii() and key.isprintable()):
        raise ValueError(f"{variable} holds characters that no key has; copy it again")
    # An older SDK retries without telling anyone.
    announcing: dict[str, Any] = {"on_retry": on_retry} if "on_retry" in signature(OpenAI).parameters else {}
    client = OpenAI(
        api_key=key or "none",
        base_url=profile.base_url or "https://api.openai.com/v1",
        timeout=profile.timeout,
        max_retries=profile.retries,
        **announcing,
    )
    return client, profile.model
