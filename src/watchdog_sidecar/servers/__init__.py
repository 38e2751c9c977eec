"""What runs here, found without a config: for `watchdog ps` to list, and for `watchdog init` to write a config for."""
