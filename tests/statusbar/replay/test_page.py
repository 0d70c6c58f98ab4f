"""The page, in headless Chromium."""

import os
import shutil

import pytest

from benchmarks.replay.runs import CONFIG, generated_run
from statusbar import Quota, StatusBar
from statusbar.replay import page as pages
from tests.statusbar.replay import logs
from tests.support.chat import answer, dials, step, user
from tests.support.replay import THREE_DIALS, TRACE, lines, whole_bars

_NO_OUTSIDE_CONNECTIONS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    missing = pytest.fail if os.environ.get("STATUSBAR_REQUIRE_SERVICES") else pytest.skip
    if not (chromium := shutil.which("chromium")):
        missing("chromium is not on PATH")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("playwright is not installed")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=_NO_OUTSIDE_CONNECTIONS)
        yield launched
        launched.close()


@pytest.fixture
def show(browser, replay):
    """Opens a replay's page. At the end, it must have asked for nothing else and raised no complaint."""
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    file = replay.folder / "page.html"
    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))

    def open_page(source, *flags, config=THREE_DIALS):
        assert replay(source, "--html", file, *flags, config=config).exit_code == 0
        page.goto(file.as_uri())
        return page

    yield open_page
    page.close()
    assert events == [file.as_uri()]


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_a_thousand_steps_have_their_exact_bars_and_can_be_walked(show, replay):
    run = generated_run(1000)
    page = show(run, config=CONFIG)
    sent = StatusBar([Quota("dial", 3, per="merchant")]).project(run)
    assert page.locator("pre.bar").all_text_contents() == whole_bars(sent)
    assert page.locator(".chart path.history").bounding_box()["height"] > 50
    assert fits(page)

    mark = page.locator(".chart a:has(rect.violation)").last
    target = page.locator(mark.get_attribute("href"))
    mark.click()
    page.wait_for_function(
        "step => Math.abs(step.getBoundingClientRect().top - 400) < 400", arg=target.element_handle()
    )
    assert "would be refused" in target.inner_text()

    timeline = replay.run(run, config=CONFIG)["timeline"]
    troubled = [entry for entry in timeline if entry["loop"] or any(made["error"] for made in entry["calls"])]
    page.get_by_label("marked steps").check()
    assert page.locator(".step:visible").count() == len(troubled) < 1000


def test_transcript_text_stays_text(show):
    text = '</pre></title><b id="made" x=\'">退款 &amp; <script>console.log(1)</script><img src=x.png><!--'
    history = [user(text), *step("write_todos", todos=[{"content": text, "status": "pending"}])]
    history += [*dials(*[text] * 4, content=f"Error: {text}"), *step(text, "\n\x1b\u202e\ud800"), answer(text * 3)]
    page = show({"model": text, "messages": history})
    assert page.locator("#made, script, img").count() == 0
    assert page.locator("pre.user").text_content() == text
    assert page.locator("details.said pre").text_content() == text * 3
    assert page.locator("pre.result").last.text_content() == "\n" + r"\x1b\u202e\ud800"


def test_long_unbroken_text_does_not_widen_the_page_even_on_a_phone(show):
    page = show([user("u" * 5000), *dials("m" * 5000, content="Error: " + "e" * 5000), *step("t" * 500)])
    assert fits(page)
    page.set_viewport_size({"width": 400, "height": 800})
    assert fits(page)


def test_several_runs_share_one_page_that_needs_no_tokens(show):
    page = show(TRACE, "--no-tokens")
    assert page.locator("header > section a").count() == page.locator("article").count() == 2
    assert page.locator("#run1 .chart rect.violation").count() == 4
    assert "steps left" in page.locator("#run2 pre.recorded").first.text_content()


def test_a_folders_overview_leads_to_each_run_and_back(show, replay):
    replay.save([user(), *dials(*["Acme"] * 5, content="Error: the line is busy")], "runs/stuck.json")
    replay.save(lines(logs.claude_code()), f"runs/{logs.SESSION}.jsonl")
    helper = logs.claude_code(prefix="s", isSidechain=True, agentId="a1")
    replay.save(lines(helper), f"runs/{logs.SESSION}/subagents/agent-a1.jsonl")
    replay.save(lines([{"<b id=made>": {"tool_calls": [1]}}]), "runs/other.jsonl")
    page = show(replay.folder / "runs")
    assert page.locator("article:visible, #made").count() == 0
    assert "other.jsonl" in page.locator("body > .flag").inner_text()
    assert page.locator("header h2").all_inner_texts()[:3] == ["Would be refused", "Loops", "Calls"]
    for width in (400, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert fits(page)

    page.locator("header .loop a").click()
    assert page.locator("h1:visible").inner_text().startswith("stuck.json")
    page.locator("article:visible .chart a:has(rect.violation)").first.click()
    assert "would be refused" in page.locator(".step:target:visible").inner_text()
    page.locator("article:visible").get_by_text("all runs").click()
    page.locator("header > section").get_by_text(f"{logs.SESSION}.jsonl").click()
    page.locator("article:visible .ways").get_by_text("subagent ").click()
    assert "agent-a1.jsonl" in page.locator("h1:visible").inner_text()


def test_past_its_size_the_page_keeps_every_runs_findings_and_no_dead_link(show, replay, monkeypatch):
    monkeypatch.setattr(pages, "_MOST_STEPS", 5)
    for name in "abc":
        replay.save([user(), *dials(*["Acme"] * 5)], f"runs/{name}.json")
    page = show(replay.folder / "runs")
    assert (page.locator("article section.loop").count(), page.locator("article nav").count()) == (3, 1)
    assert page.evaluate(
        "[...document.querySelectorAll('a')].every(a => document.querySelector(a.getAttribute('href')))"
    )
