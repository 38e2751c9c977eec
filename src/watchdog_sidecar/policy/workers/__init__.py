"""Follows each process: its readings, its readiness, what starts it again, and its exit."""
