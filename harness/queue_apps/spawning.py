"""A worker class of the user's own, with the adapter mixed in."""

import rq.worker

from watchdog_sidecar.adapters.rq import Watched


class SpawnWorker(Watched, rq.worker.SpawnWorker):
    pass
