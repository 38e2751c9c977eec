"""The jobs that Python workers run. Each writes its start and its end to the file `ledger`."""

import os
import time


def note(*words):
    with open("ledger", "a") as ledger:
        ledger.write(" ".join(map(str, words)) + "\n")


def mail(number, seconds, mebibytes):
    """Without `seconds`, it runs until the file `release` exists."""
    ballast = b"x" * (mebibytes << 20)
    note("started", number, os.getpid())
    time.sleep(seconds or 0)
    while seconds is None and not os.path.exists("release"):
        time.sleep(0.02)
    note("done", number, os.getpid())
    return len(ballast)


def report(*arguments):
    return mail(*arguments)
