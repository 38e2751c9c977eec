"""Decides. Pure: observations and the time go in, actions and events come out (docs/decisions.md).

`engine.Policy` is the way in. `census` gives each process a role, `judging` finds the offenders, `pacing`
says whose turn it is, and `stopping` walks through the stop sequence.
"""
