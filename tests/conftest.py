import os
from pathlib import Path

import pytest

from statusbar import tokens
from tests.support.redis import redis_server, redis_url, start_redis  # noqa: F401

RECORDED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data_dir():
    if not RECORDED.is_dir():
        pytest.skip("the recorded runs (../shared/data) are not part of the repository")
    return RECORDED


@pytest.fixture(scope="session")
def count_tokens():
    try:
        tokens.count_tokens("")
    except tokens.VocabularyUnavailable as error:
        (pytest.fail if os.environ.get("STATUSBAR_REQUIRE_SERVICES") else pytest.skip)(str(error))
    return tokens.count_tokens


def pytest_configure():
    # No framework may upload traces from a test, whatever the developer's shell says.
    os.environ.update(LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false", OPENAI_AGENTS_DISABLE_TRACING="1")
