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
