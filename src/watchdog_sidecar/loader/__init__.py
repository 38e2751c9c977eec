"""Makes adapters load themselves (docs/adapters.md).

A launcher, `watchdog exec` or the script `exec`, points the interpreters at `python/sitecustomize.py` and
`ruby/watchdog_sidecar/loader.rb`. Each of those holds a table of servers, and waits for one to be imported.
"""
