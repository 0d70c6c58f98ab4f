"""The kinds of event. They stand apart from `Event`, which needs pydantic, since a hook has no time to import that."""

from typing import Literal, get_args

Kind = Literal[
    "admitted",
    "finished",
    "refused",
    "would_refuse",
    "granted",
    "approved",
    "rejected",
    "settled",
    "loop",
    "error",
    "warning",
    "store_error",
]
KINDS = get_args(Kind)
