"""Reading message histories, and putting bars back on them, in terms that belong to no provider.

These words are used throughout the package:

- A *turn* is what the model said, with the tool results or the user's message that followed. Its last message carries
  its bar.
- A *batch* is all the calls of one turn.
- A *place* is a digest of a history up to one message. Two histories share a place only if they agree up to there.
- A *mark* (`TurnMark`) holds digests of one turn alone, so that the turn can be recognised after an edit before it.

`transcript` remembers the messages, and `reading` splits them into turns. `recognition` then decides which turns are
new, with the help of `alignment` if the history was edited. `pairing` finds the admission of each new call.
"""
