"""Where events leave: the log, metrics, the status page, StatsD and hooks. None of it may block the loop."""
