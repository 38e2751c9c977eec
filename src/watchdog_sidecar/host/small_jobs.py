"""Spares the cost of following each job of a worker that forks one after another.

Most of them end while they are still small and young, and then no rule can concern them. So the policy says how
small and how young, and until a fork outgrows that it gets one cheap look in each interval, and is not passed on.
"""

from watchdog_sidecar.host.source import Source
from watchdog_sidecar.messages.actions import SmallJob, Watch


class SmallJobs:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._bounds: dict[int, SmallJob] = {}  # by worker
        self._small: dict[int, tuple[int, int]] = {}  # pid -> its worker and its RSS

    def note(self, order: Watch) -> None:
        if order.small_job:
            self._bounds[order.process.pid] = order.small_job
        else:
            self.forget(order.process.pid)

    def forget(self, worker: int) -> bool:
        """From now on its forks are passed on. Returns whether some may not have been."""
        return self._bounds.pop(worker, None) is not None

    def rss_by_worker(self) -> dict[int, int]:
        sizes: dict[int, int] = {}
        for worker, rss in self._small.values():
            sizes[worker] = sizes.get(worker, 0) + rss
        return sizes

    def sift(self, fresh: set[int], look_again: bool) -> set[int]:
        """Those that must be read in full: of the fresh ones, and of the small ones that have stopped being so."""
        if not self._bounds and not self._small:
            return fresh
        wanted, parents, small = set(), set(), self._small
        # Those whose worker is about to be stopped, or has gone, are wanted at once.
        again = small if look_again else [pid for pid, (worker, _) in small.items() if worker not in self._bounds]
        sifted = fresh.union(again)
        for pid in sifted:
            small.pop(pid, None)
        taken = self.rss_by_worker()
        for pid in sifted:
            try:
                if not (glimpse := self._source.glimpse(pid)):
                    continue
            except OSError:  # a full read is tried again until it succeeds
                wanted.add(pid)
                continue
            parent, forked, age, rss = glimpse
            together = taken.get(parent, 0) + rss
            if forked and (bounds := self._bounds.get(parent)) and together < bounds.rss and 0 <= age < bounds.age:
                small[pid], taken[parent] = (parent, rss), together
            else:
                wanted.add(pid)
                parents.add(parent)
        # What a job forks cannot be placed without it.
        return wanted | {pid for pid in parents if small.pop(pid, None)}
