"""Running a benchmark suite against a scripted model."""

from benchmarks.model.endpoint import Endpoint
from benchmarks.model.runner import Run
from benchmarks.model.trials import read_trials
from tests.support.chat import Scripted


def play(folder, jobs, script, suite="quota", concurrency=1, **endpoint_options):
    """The scripted model, with the requests it got, and the folder's trials."""
    model = Scripted(script)
    endpoint = Endpoint(model.client(max_retries=0), "scripted", 100, **endpoint_options)
    Run(suite, endpoint, folder, {"body": endpoint.body}, concurrency).play(jobs)
    return model, read_trials(folder)
