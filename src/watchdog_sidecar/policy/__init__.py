"""Decides. Pure: observations and the time go in, actions and events come out (docs/decisions.md).

`engine.Policy.step` is the way in. Each folder uses only those below it:

    rules/     does a worker break one?
    turns/     may it go now? `turns/gates.py` is the answer
    stops/     how it goes
    workers/   what its readings add up to
    state/     what is known; start with `state/lifecycle.py`
"""
