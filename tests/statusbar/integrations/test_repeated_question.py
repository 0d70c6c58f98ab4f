"""The row that repeats the user's question, through each API's SDK."""

from statusbar import StatusBar
from tests.support.talk import ACME, THREE_DIALS, Talk, entered, every_api, every_form, phone


@every_api
@every_form
def test_only_the_bar_after_the_question_repeats_it_and_is_resent_unchanged(api, form):
    with entered(StatusBar([THREE_DIALS]), form) as owner:
        talk, (dial, _) = Talk(owner, api), phone(owner, reply="Shall I hold?")
        talk.step(dial, ACME)
        talk.ask("I have paused.")
        talk.say("Did Acme answer? Be brief.")
        talk.step(dial, ACME)
        assert talk.bar.splitlines()[-1] == 'user\'s question: "Did Acme answer?"'
        talk.reload()
        talk.ask("Not yet.")
    assert "2/3" in talk.bar
    assert "question" not in talk.bar
    assert talk.each_request_extends_the_last()
