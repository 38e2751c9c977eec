"""What the watchdog tells: its log, metrics, status, StatsD, `check` and `ps`. None of it may block the loop."""
