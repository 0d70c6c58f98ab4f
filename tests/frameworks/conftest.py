import pytest

from tests.contract.endpoint import Endpoint


@pytest.fixture
def model(monkeypatch):
    """A scripted model, at the address that every OpenAI client takes by default."""
    with Endpoint() as endpoint:
        for name in "OPENAI_BASE_URL", "OPENAI_API_BASE":
            monkeypatch.setenv(name, endpoint.url)
        monkeypatch.setenv("OPENAI_API_KEY", "scripted")
        yield endpoint
