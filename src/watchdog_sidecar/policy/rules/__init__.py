"""Holds processes and pools to their rules. The result is a verdict: the worst offence, if any."""
