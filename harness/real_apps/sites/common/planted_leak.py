"""Once the file `leak` appears, each request keeps memory. A process that starts after that is healthy."""

import os
import time

SWITCH = os.path.join(os.path.dirname(__file__), "leak")
BYTES_A_SECOND = 30 << 20
MOST_BYTES = 1200 << 20

kept = []
last_at = time.monotonic()
is_replacement = {}  # by pid, since a master may load this before it forks


def leak(*_):
    global last_at
    now, is_on = time.monotonic(), os.path.exists(SWITCH)
    seconds, last_at = min(now - last_at, 1), now
    if not is_replacement.setdefault(os.getpid(), is_on) and is_on and sum(map(len, kept)) < MOST_BYTES:
        kept.append(b"x" * int(seconds * BYTES_A_SECOND))
