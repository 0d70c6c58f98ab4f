"""A seeded, deterministic simulation of several users on one store, through the public API. The model is scripted.

`generate` makes a `case` from a seed, and `run` plays it: each user's `transcript` goes through the `product`, and
`checks` and `figures` compare what comes back with the `reference`. For a budget, `budget_checks` compares it with the
`ledger`, and the `model` sends the bill. `limits` lists the kinds of limit, `unsettled` keeps out the few steps that
have no one right answer, and `shrink` shortens a case that fails. `rules` is a simulation of its own, for the
rules on actions with consequences.
"""
