"""Building HTML in which only what `tag` made is markup. Every other string is escaped."""

from collections.abc import Iterable
from html import escape

from statusbar.replay.text import visible


class Markup(str):
    __slots__ = ()


Child = str | None | Iterable["Child"]


def tag(selector: str, *children: Child, **attributes: object) -> Markup:
    """`selector` is a name and its classes, as in "td.number". An underscore in an attribute's name is a hyphen."""
    name, *classes = selector.split(".")
    if any(classes):
        attributes["class"] = " ".join(filter(None, classes))
    written = "".join(f' {key.replace("_", "-")}="{escape(visible(str(value)))}"' for key, value in attributes.items())
    if name in ("meta", "input"):
        return Markup(f"<{name}{written}>")
    # A browser drops one line break straight after <pre>.
    return Markup(f"<{name}{written}>{chr(10) * (name == 'pre')}{_inner(children)}</{name}>")


def _inner(child: Child) -> str:
    if child is None or isinstance(child, Markup):
        return child or ""
    if isinstance(child, str):
        return escape(visible(child.replace("\r\n", "\n"), keep="\n\t"), quote=False)
    return "".join(map(_inner, child))
