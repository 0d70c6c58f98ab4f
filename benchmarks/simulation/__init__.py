"""A seeded, deterministic simulation of several users on one bar and one store, through the public API.

`generate` makes a `case` from a seed, and `run` plays it: each user's `transcript` goes through the `product`, and
`checks` compares what comes back with the `reference`, as `budgets` does for spending. `identity` says when users
cannot be told apart, `limits` lists the kinds of limit, and `shrink` shortens a case that fails. The model is scripted.
"""
