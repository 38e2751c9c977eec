"""What a Python worker can find out about itself when the watchdog asks (docs/why.md). Never a value or a key."""
