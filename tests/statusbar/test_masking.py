"""What is masked, what is left alone, and the ways by which a secret could get out."""

import json
import logging
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from statusbar import ErrorRule, Quota, Refusal, StatusBar, classify
from statusbar.masking import mask, mask_all
from statusbar.stores import MemoryStore
from tests.release.checkout import invoke
from tests.release.stores import Loop
from tests.support.chat import asks, call, result, user
from tests.support.sensitive import CARD, KEY, PASSWORD, URL, card, leaks, noise
from tests.support.stores import all_text

BODY = noise(40)
SECRETS = [
    *[f"{start}{BODY}" for start in ("sk" + "-", "sk" + "-ant-api03-", "sk" + "_live_", "gh" + "p_", "hf" + "_")],
    *[f"{start}{BODY}" for start in ("xox" + "b-", "AI" + "za", "github" + "_pat_", "gl" + "pat-", "ya29" + ".")],
    "AK" + "IA" + noise(16).upper(),
    f"ey{'J'}{BODY}.ey{'J'}{BODY}.{BODY}",
    f"Authorization: Bearer {BODY}",
    f"Authorization: Basic {BODY}==",
    f"OPENAI_API_KEY={BODY}",
    f'{{"access_token": "{BODY}"}}',
    f"https://api.test/v1?token={BODY}&page=2",
    f"redis://:{BODY}@cache.test:6379/0",
    f"amqp://app:p@{BODY}@queue.test",
    f"password={BODY}",
    # As they stand in a coding agent's commands and in their output.
    *[f"{colour}gh{'p'}_{BODY}\x1b[0m" for colour in ("\x1b[1m", "\x1b[32m", "\x1b[38;5;196m", "\x1b[01;31m\x1b[K")],
    *[f"{start}gh{'p'}_{BODY}" for start in ("-", "?next=a%3D")],
    *[f"deploy {flag}{BODY}" for flag in ("--token ", "--token=", "--api-key ", "--password ")],
    *[f"{name}={BODY}" for name in ("VERCEL_TOKEN", "SECRET_KEY_BASE", "DB_PASS", "Pwd")],
    *[f"curl -u admin:{BODY}", f"mysql -u root -p{BODY}", f"https://{BODY}@git.test/a", f"PRIVATE-TOKEN: {BODY}"],
    *[
        f"api_key:    {BODY}",
        f"password='a1&(;{BODY}'",
        f"'Cookie: id={BODY}'",
        json.dumps(f'{{"password": "{BODY}"}}'),
    ],
    *[
        f"-----BEGIN {'PRIVATE'} KEY-----{gap}{BODY}{gap}{BODY[:12]}={gap}-----END {'PRIVATE'} KEY-----"
        for gap in ("\n     2→", "\nkey.pem-2-", "\n-", "\nProc-Type: 4,ENCRYPTED\n")
    ],
    f"-----BEGIN RSA {'PRIVATE'} KEY-----\n{BODY}\n{BODY}\n-----END RSA {'PRIVATE'} KEY-----",
]
ORDINARY = [
    "+14155550100",
    "+86 138 0013 8000",
    "#W4923227 and order 112-4455667-1234567",
    "call_Zq8Xk2Lm9Vb4Nc7Td1Rf6Yh3 toolu_01Zq8Xk2Lm9Vb4Nc7Td1Rf6Y credit_card_4421486",
    "123e4567-e89b-42d3-a456-426614174000",
    "da39a3ee5e6b4b0d3255bfef95601890afd80709",
    f"0.{CARD} a{CARD}f {CARD}77777",
    CARD[:-1] + str((int(CARD[-1]) + 1) % 10),
    card("17"),
    "/srv/task-scheduler-2024-01-01-backup/sk-learn-is-a-library-for-learning.py",
    "https://example.test:8443/a@b ssh://git@host.test/repo http://host.test:80?to=ann@acme.test",
    "postgresql://app:${PASSWORD}@db.test",
    "token = self.next_token_for_page2(request); password: required; max_tokens=4096",
    f"next_page_token={BODY}",
    "asiapacificsoutheast",
    f"--page-token {BODY} --token --some-other-flag-2024 idempotency_key={BODY} PWD=/srv/app2024",
    "docker run -u 1000:1000 mysql8 -p 3306:3306; first_pass = run2024(x); Cookie: not sent with this request",
    'password = "${DB_PASSWORD_2}"',
    '{"boarding_pass": "UA1234-12A", "tests_pass": "118/120"} first_pass=result2',
]


@pytest.mark.parametrize("secret", SECRETS, ids=range(len(SECRETS)))
@pytest.mark.parametrize("form", [str, str.lower, lambda text: json.dumps(f"said:\n{text}")])
def test_a_secret_is_masked(secret, form):
    masked = mask(f"before {form(secret)} after")
    assert BODY[:8].lower() not in masked.lower() and masked.startswith("before ") and masked.endswith(" after")
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "number", [CARD, card("55"), card("2221"), card("37", 15), card("6011"), card("62", 19), card("36", 14)]
)
def test_a_card_keeps_its_last_four_digits(number):
    assert mask(f"卡号{number}。") == f"卡号[card *{number[-4:]}]。"


@pytest.mark.parametrize("gap", " -.\xa0\u202f")
def test_a_card_may_be_written_in_groups(gap):
    assert mask(f"1 {gap.join(CARD[at : at + 4] for at in range(0, 16, 4))} 12/29") == f"1 [card *{CARD[-4:]}] 12/29"


def test_a_number_after_a_hash_is_a_card_only_where_it_is_called_one():
    assert mask(f"order #{CARD}: Card #{CARD} declined") == f"order #{CARD}: Card #[card *{CARD[-4:]}] declined"


@pytest.mark.parametrize("text", ORDINARY, ids=range(len(ORDINARY)))
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


@given(st.lists(st.sampled_from([*SECRETS, *ORDINARY, CARD, " ", "\n", "=", '"']), max_size=4).map(" ".join))
def test_masking_twice_changes_nothing(text):
    assert mask(mask(text)) == mask(text)


def test_a_value_is_masked_by_its_parts_and_their_names():
    value = {"api_key": BODY, "cards": [int(CARD), 7], "id": BODY}
    assert mask_all(value) == {"api_key": f"[secret *{BODY[-4:]}]", "cards": [f"[card *{CARD[-4:]}]", 7], "id": BODY}


def test_a_salt_tells_apart_secrets_that_end_alike():
    one, other = URL, URL.replace(PASSWORD, PASSWORD + "x")
    assert mask(one) == mask(other) and mask(one, "salt") != mask(other, "salt") != mask(other, "pepper")


def test_no_secret_is_stored_logged_or_shown(caplog):
    store, events, said = MemoryStore(), [], f"{CARD} {KEY} {URL}"
    quotas = [Quota("pay", 1, per="to", scope=scope) for scope in ("conversation", "shared")]
    quotas.append(Quota("send", 1, per=lambda arguments: int(arguments["to"])))
    bar = StatusBar(
        quotas, store, rows=[lambda: ("db", URL)], max_tokens=900, on_event=events.append, event_content=True
    )
    loop = Loop(chat := bar.conversation("a"))
    with caplog.at_level(logging.DEBUG, "statusbar"), warnings.catch_warnings(record=True, action="always") as warned:
        loop.step("write_todos", "Saved.", todos=[f"pay with {said}"])
        refusals = [loop.step("pay", f"Error: {said} declined\n{'.' * 700}", to=to) for to in (CARD, KEY, URL) * 2][3:]
        refusals.append(loop.step("send", to=KEY))
        loop.send()
    assert warned and all(isinstance(one, Refusal) for one in refusals)
    outputs = [all_text(store), caplog.text, events, refusals, [one.message for one in warned], chat.state()]
    assert [leaks(str(output)) for output in outputs] == [[]] * len(outputs)
    assert f'pay "[card *{CARD[-4:]}]": 1/1' in all_text(store).replace('\\"', '"')


@pytest.mark.parametrize("secret", [CARD, KEY, URL], ids=["card", "key", "url"])
def test_no_cut_leaves_half_a_secret(secret):
    for cut in (48, 80, 100, 150, 200, 300, 400, 1000, 4000):
        for before in range(cut - 45, cut, 5):
            text = f"Error: {'.' * (before - 8)} {secret} {'.' * 9000} {secret} {'.' * (before - 1)}"
            chat = StatusBar([Quota("pay", 1, per="to")], store := MemoryStore()).conversation("a")
            chat.guard(lambda to: to, name="pay")(text)
            chat.next_bar()
            rules = [ErrorRule(r"\.{40}$", kind="other")]
            errors = [classify(text), classify(OSError(text)), classify(text, rules=rules)]
            assert leaks(f"{all_text(store)} {chat.state()} {errors}") == [], before


@pytest.mark.parametrize("scope", ["conversation", "shared"])
def test_secrets_that_look_alike_are_two_targets_and_can_be_granted(scope):
    chat = StatusBar([Quota("open", 1, per="url", scope=scope)], "memory://").conversation("a")
    urls = [URL, URL.replace(PASSWORD, PASSWORD + "x"), URL.upper()]
    assert [chat.admit("open", {"url": url}).allowed for url in urls] == [True, True, False]
    chat.grant("open", URL, 1)
    assert [chat.admit("open", {"url": url}).allowed for url in urls] == [True, False, False]


def test_the_commands_find_a_secret_target_and_do_not_show_it(tmp_path):
    url = f"sqlite:///{tmp_path}/state.db"
    pay = StatusBar([Quota("pay", 1, per="card", scope="shared")], url).guard(lambda card: "ok", name="pay")
    assert [pay(CARD), isinstance(pay(CARD), Refusal)] == ["ok", True]
    said = [invoke("quota", verb, "pay", "--target", CARD, "--store", url).output for verb in ("show", "grant")]
    assert [pay(CARD), isinstance(pay(CARD), Refusal)] == ["ok", True]
    said.append(invoke("quota", "reset", "pay", "--target", CARD, "--store", url).output)
    assert pay(CARD) == "ok" and "pay per card" in str(said[0]) and leaks(str(said)) == []


def test_replay_counts_secrets_apart_and_shows_none(tmp_path):
    calls = [call("open", f"call_{at}", url=URL + "?" * at, card=CARD) for at in range(2)]
    messages = [user(f"Use {KEY}"), asks(*calls), *[result(one, f"Error: {KEY} was refused") for one in calls]]
    (log := tmp_path / "run.json").write_text(json.dumps(messages))
    (config := tmp_path / "statusbar.toml").write_text('[[quotas]]\ntool = "open"\nlimit = 1\nper = "url"\n')
    flags = ["replay", str(log), "--no-tokens", "--config", str(config)]
    outputs = [invoke(*flags, "--json").output, invoke(*flags, "--html", str(page := tmp_path / "page.html")).output]
    assert "[secret" in page.read_text() and '"violations": 0' in str(outputs[0])
    assert leaks(f"{outputs} {page.read_text()}") == []


def test_the_operator_hears_where_the_store_is_and_the_model_does_not(tmp_path):
    events = []
    bar = StatusBar([Quota("dial", 3)], f"sqlite:///{tmp_path}/acme-prod/billing.db", on_event=events.append)
    loop = Loop(bar.conversation("a"))
    assert isinstance(loop.dial(), Refusal) and "acme-prod" not in json.dumps(loop.send())
    assert any(event.kind == "store_error" and "acme-prod" in event.reason for event in events)
