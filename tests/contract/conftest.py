import pytest

from tests.contract.endpoint import Endpoint, chat_message
from tests.contract.stack import NAMES, Run, installed


@pytest.fixture(params=NAMES)
def stack(request):
    stack = installed(request.param)
    if reason := stack.LACKS.get(request.function.__name__.removeprefix("test_")):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    return stack


@pytest.fixture
def model(stack):
    with Endpoint(getattr(stack, "message_for", chat_message)) as endpoint:
        yield endpoint


@pytest.fixture
def run(stack, model):
    return lambda bar, prompt, *tools, **options: stack.run(Run(bar, model.url, prompt, tools, **options))
