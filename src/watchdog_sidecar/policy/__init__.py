"""Decides which workers to stop, and when (docs/decisions.md).

The policy is pure: observations and the time go in, actions and events come out.

`engine.Policy.step` is the way in. Each folder uses only those below it:

    rules/     does a worker break a rule?
    turns/     may an offender be stopped now? See `turns/gates.py`
    stops/     how a worker is stopped
    workers/   what a process's readings say about it
    evidence/  why a worker grew, or where it hangs
    state/     what the policy knows; start with `state/lifecycle.py`
"""
