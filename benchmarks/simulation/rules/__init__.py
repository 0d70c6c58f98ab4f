"""The simulation of `Once`, `Approval`, `Prerequisite` and `Condition`, beside quotas. The model is scripted.

`generate` makes a `case` from a seed, out of the calls and rules in `menu`. `run` plays it through the `product`, and
holds each answer to the `reference`, which has one right verdict for every call. `wording` reads refusals and bars.
"""
