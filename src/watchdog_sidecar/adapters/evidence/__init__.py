"""What a Python worker can find out about itself when the watchdog asks (docs/why.md).

Answers never include the app's values or keys.
"""
