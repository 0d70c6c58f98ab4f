"""Telling a person's words from the tool output, summaries and reminders that also come in the user's role."""

from statusbar.history.transcript import Transcript

_REACH = 50  # messages, so that a long chat is not read again at every turn


def words_of_user(transcript: Transcript, index: int) -> str:
    """The message's text if a person wrote it, else "". Only the history is read, so a rebuilt bar is the same."""
    item = transcript.items[index]
    if item.role != "user" or item.results or transcript.is_reminder(index):
        return ""
    earlier = [one for one in transcript.items[max(index - _REACH, 0) : index] if one.role not in ("other", "bar")]
    # A loop that sends no results as such may send them as user messages.
    if not any(one.results for one in earlier):
        return ""
    model_has_answered = earlier[-1].role == "model" and not earlier[-1].calls
    return item.text if model_has_answered else ""
