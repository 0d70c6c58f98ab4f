import os
import tempfile
from pathlib import Path

import pytest

from statusbar import tokens
from tests.support.postgres import pgbouncer_url, postgres_server, postgres_url, start_postgres  # noqa: F401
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
        tokens.load_vocabulary(patience=30)  # a network may drop the download without answering
    except tokens.VocabularyUnavailable as error:
        (pytest.fail if os.environ.get("STATUSBAR_REQUIRE_SERVICES") else pytest.skip)(str(error))
    return tokens.count_tokens


def pytest_configure():
    # No framework may upload traces from a test, whatever the developer's shell says.
    os.environ.update(LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false", OPENAI_AGENTS_DISABLE_TRACING="1")
    # Nor may one send telemetry, or fetch prices or news of an update.
    os.environ.update(
        CREWAI_DISABLE_TELEMETRY="true",
        CREWAI_DISABLE_TRACKING="true",
        CREWAI_DISABLE_VERSION_CHECK="true",
        CREWAI_TRACING_ENABLED="false",
        CREWAI_STORAGE_DIR=os.path.join(tempfile.gettempdir(), "statusbar-crewai"),
        HF_HUB_DISABLE_TELEMETRY="1",
        LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
        LITELLM_LOCAL_MODEL_COST_MAP="True",
    )
