"""Which billed route a URL's path leads to, apart from the four that carry a bar."""

import re
from functools import lru_cache

from statusbar.apis.gemini import side as gemini
from statusbar.apis.openai_chat import side as openai
from statusbar.apis.openai_responses.compaction import Compaction
from statusbar.apis.side import SideRoute, Unseen

SOCKET = Unseen("a live session")

# Each pattern is the end of a POST's path, in lower case. The first that fits counts.
_ROUTES: tuple[tuple[str, SideRoute], ...] = (
    ("/responses/compact", Compaction()),
    ("(?<!/chat)/completions", openai.Completions()),
    ("/embeddings", openai.Embeddings()),
    ("/images/(generations|edits|variations)", openai.Images()),
    ("/audio/speech", openai.Speech()),
    ("/audio/(transcriptions|translations)", openai.Transcriptions()),
    ("/decisions", openai.Decisions()),
    ("/interactions", gemini.Interactions()),
    (":embedcontent|:batchembedcontents|embed[^/]*:predict", gemini.Embeddings()),
    ("/cachedcontents", gemini.Caches()),
    ("/batches|/batchpredictionjobs|:batchgeneratecontent|:asyncbatchembedcontent", Unseen("a batch")),
    ("/videos(/edits|/extensions|/[^/]+/remix)?|:predictlongrunning", Unseen("a video")),
    (":predict", Unseen("a prediction, such as Imagen's,")),
    ("/fine_tuning/(jobs(/[^/]+/resume)?|alpha/graders/run)|/tuningjobs|/tunedmodels", Unseen("tuning")),
    ("/evals/[^/]+/runs", Unseen("an evaluation")),
    (
        "/realtime/(calls(/[^/]+/accept)?|(transcription_)?sessions|(translations/)?client_secrets)"
        "|/live/sessions(/[^/]+/(accept|fork))?|/auth_tokens",
        SOCKET,
    ),
    (
        "/threads(/[^/]+)?/runs(/[^/]+/submit_tool_outputs)?|/(agents|chatkit|v1)/sessions(/[^/]+/events)?"
        "|/agents/automations(/[^/]+/(invocations|resume))?|/v1/deployments(/[^/]+/(run|unpause))?|/v1/dreams"
        "|/triggers(/[^/]+/executions)?",
        Unseen("an agent that the provider runs"),
    ),
)
_FETCHES = {
    "GET": re.compile("/(?:responses|interactions)/([^/]+)/?$"),
    "POST": re.compile("/(?:responses|interactions)/([^/]+)/cancel/?$"),
}


@lru_cache(maxsize=256)
def side_route(method: str, path: str) -> SideRoute | None:
    tidy = "/" + "/".join(filter(None, path.lower().split("/")))
    routes = _ROUTES if method.upper() == "POST" else ()
    return next((route for ending, route in routes if re.search(f"({ending})$", tidy)), None)


def fetched_id(method: str, path: str) -> str:
    """The id of the reply that this request fetches or cancels, if it does."""
    found = _FETCHES[method].search(path) if method in _FETCHES else None
    return found[1] if found else ""
