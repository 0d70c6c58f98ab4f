import pytest

from tests.support.replay import Replayer, byte_tokens  # noqa: F401


@pytest.fixture
def replay(tmp_path, byte_tokens):  # noqa: F811
    return Replayer(tmp_path)
