"""Decides. Pure: observations and the time go in, actions and events come out (docs/decisions.md).

`engine.Policy.step` is the way in, and `lifecycle` is the place to start reading.
"""
