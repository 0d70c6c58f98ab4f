"""The links and the headings of Markdown files, as GitHub reads them."""

from functools import cache
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from manual.markdown import anchor


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


@cache
def _anchors(page):
    tokens = _tokens(page)
    titles = [tokens[index + 1] for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {anchor("".join(part.content for part in title.children)) for title in titles}


def broken_links(page):
    parts = [part for token in _tokens(page) for part in token.children or ()]
    links = [link for part in parts if (link := part.attrs.get("href") or part.attrs.get("src"))]
    return [link for link in links if not _leads_somewhere(page, urlsplit(link))]


def _leads_somewhere(page, link):
    if link.scheme:
        return True
    target = (page.parent / unquote(link.path)).resolve() if link.path else page
    return target.exists() and (not link.fragment or (target.is_file() and unquote(link.fragment) in _anchors(target)))
