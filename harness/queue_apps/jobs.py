"""The jobs that Python workers run. Each writes its start and its end to the file `ledger`."""

import atexit
import os
import subprocess
import sys
import time

kept = [b"x" * (int(os.environ.get("BALLAST", 0)) << 20)]
if os.path.exists("broken"):
    raise ImportError("broken on purpose")


@atexit.register
def linger():
    while os.path.exists("linger"):
        time.sleep(0.1)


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


def leak(number, seconds, mebibytes):
    kept.append(b"x" * (mebibytes << 20))
    mail(number, seconds, 0)


def delegate(*arguments):
    subprocess.run([sys.executable, "-c", f"import time, jobs; time.sleep(0.3); jobs.mail{arguments}"], check=True)


def helped(*arguments):
    """Leaves a program running in a session of its own, as a job that starts a browser might."""
    kept.append(subprocess.Popen(["sleep", "600"], start_new_session=True))
    mail(*arguments)
