"""Putting the rules' verdicts into words: as rows of the bar, and as refusals."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from statusbar.projector.counts import per_of, subject_of
from statusbar.projector.layout import Need, Row
from statusbar.projector.text import name, one_line, quote
from statusbar.projector.wording import WORDINGS, Wording
from statusbar.rules import requests
from statusbar.rules.base import KEPT, OWN, Verdict
from statusbar.rules.book import Entry
from statusbar.tracker.digests import digest
from statusbar.tracker.events import Use
from statusbar.tracker.limits import FINISH, Limit
from statusbar.tracker.news import News
from statusbar.tracker.targets import Target

_ROUTINE = ("missing", "pending", "stale", "old", "needed", "no target")  # a healthy run passes through these verdicts
_TO_CORRECT = "!"  # marks a row's digest: once the row is out of date, even quiet="alerts" must correct it


class Foresight(NamedTuple):
    """The verdict on a call that has not been made."""

    about: Entry | str  # a rule, or the tool of a request for approval, whose target is then its arguments
    target: Target
    verdict: Verdict
    told_at: int = 0  # when, by the totals' clock, a refusal gave a verdict that a bar must now correct

    def overrules(self, other: "Foresight") -> bool:
        """Whether it refuses every call that the other speaks of. A call that only needs approval may yet run."""
        if isinstance(self.about, str) or isinstance(other.about, str) or (rule := self.about.rule).ASKS_A_PERSON:
            return False
        own, its = self.about.limits[OWN], other.about.limits[OWN]
        picks_them = own.counts_every_call or (own.when, own.command) == (its.when, its.command)
        if self.target.key:
            has_target = self.target.key == other.target.key and (own.per or its.per) == (its.per or own.per)
        else:
            has_target = own.per is None or rule.ASKS_THE_APPLICATION
        refuses = bool(rule.SENTENCES[self.verdict.state].refusal)
        return refuses and has_target and picks_them and all(map(own.covers, its.tools))

    def forbids_a_retry(self, news: News) -> Limit | None:
        """The rule's limit, if it will refuse the target of a call that was made since the latest bar."""
        if isinstance(self.about, str) or not self.about.rule.SENTENCES[self.verdict.state].refusal:
            return None
        own = self.about.limits[OWN]
        return own if (own.id, self.target.key) in news.changed_counts else None


class Outlook(NamedTuple):
    """What the rules and facts add to one bar."""

    verdicts: Sequence[Foresight]
    facts: Sequence[tuple[Entry, Sequence[str]]]  # each with the keys of the targets that the user has just named


def sentence(template: str, subjects: Mapping[str, str], verdict: Verdict, width: int = 160) -> str:
    told = verdict.told[: verdict.told.startswith(" ")] + one_line(verdict.told, 200)
    return template.format(**subjects, told=told, quoted=f": {quote(verdict.quoted, width)}" if verdict.quoted else "")


def refusal_of(entry: Entry, use: Use, verdict: Verdict) -> str:
    """Empty if the verdict allows the call."""
    template = entry.rule.SENTENCES[verdict.state].refusal
    template = template.replace("{quoted}", f". {entry.rule.QUOTES}{{quoted}}" if verdict.quoted else "")
    if not template:
        return ""
    wording = WORDINGS["en"]
    if entry.rule.ASKS_A_PERSON:  # the person reads this beside one call, which is known to match
        wording = wording._replace(matching="this call to {name}")
    return sentence(template, _subjects(entry, _names(entry, wording), Target(use.key, use.label), wording), verdict)


def verdict_rows(
    outlook: Sequence[Foresight], news: News, full: bool, language: str, *, excerpts: bool, alerts: bool
) -> Iterator[tuple[Row, tuple[str, str]]]:
    """Each row with the digests of what it is about and of what it says. A brief bar has only those that are new."""
    wording = WORDINGS[language]
    by_target: dict[str, list[Foresight]] = {}
    for one in outlook:
        by_target.setdefault(one.target.key, []).append(one)
    entries = {one.about.ids[OWN]: one.about for one in outlook if not isinstance(one.about, str)}
    names = {id: _names(entry, wording) for id, entry in entries.items()}
    for one in outlook:
        about, target, verdict, told_at = one
        if isinstance(about, str):
            sentences, subjects = requests.SENTENCES[verdict.state], {"own": f"{name(about)} {quote(target.label, 90)}"}
        else:
            sentences = about.rule.SENTENCES[verdict.state]
            subjects = _subjects(about, names[about.ids[OWN]], target, wording)
        template: str = getattr(sentences, language)
        if not excerpts:
            verdict = verdict._replace(quoted="", told="" if verdict.from_facts else verdict.told)
        text = sentence(template, subjects, verdict, 90)
        rivals = (*by_target.get("", ()), *by_target[target.key])  # a verdict on another target cannot overrule it
        if not sentences.refusal and any(other.overrules(one) for other in rivals):
            text += wording.overruled
        topic, says = digest(f"{about if isinstance(about, str) else about.ids} {target.key}")[:12], digest(text)[:8]
        before = news.verdicts.get(topic)
        if alerts and not isinstance(about, str):
            is_alarm = bool(sentences.refusal) and verdict.state not in _ROUTINE
            if not (is_alarm or (before and before.endswith(_TO_CORRECT) and before[:-1] != says)):
                continue
            says += _TO_CORRECT if is_alarm or not (sentences.refusal or sentences.only_as_news) else ""
        is_new = before != says and not (sentences.only_as_news and before is None and told_at <= news.bar_clock)
        if template and (is_new or (full and not sentences.only_as_news)):
            need = Need.JUST_SPENT if is_new and target.key else Need.SPENT if sentences.refusal else Need.USEFUL
            yield Row(text, need), (topic, says)


def _names(entry: Entry, wording: Wording) -> dict[str, str]:
    """What the calls of each role are called. A fact is called by its look-up, which is the first of its tools."""
    limits = {
        role: one._replace(tools=one.tools[:1]) if one.role == KEPT else one for role, one in entry.limits.items()
    }
    return {
        role: wording.finishing if limit.tools == (FINISH,) else subject_of(limit, wording)
        for role, limit in limits.items()
    }


def _subjects(entry: Entry, names: Mapping[str, str], target: Target, wording: Wording) -> dict[str, str]:
    """The name of each role's calls, followed by this target."""
    subjects = dict(names)
    for role, limit in entry.limits.items():
        if target.key and role != "since":
            subjects[role] += f" {quote(target.label)}"
        elif limit.per is not None and role == "after":
            subjects[role] += wording.same_target.format(per=per_of(limit))
    return subjects
