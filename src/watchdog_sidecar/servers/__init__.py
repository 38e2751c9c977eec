"""Finds the running servers without a config, for `watchdog ps` to list and `watchdog init` to write a config for."""
