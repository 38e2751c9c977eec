"""Spares the cost of following each job of a worker that forks one after another.

Most such jobs end while they are still too small and young for any rule to apply. The policy sets those bounds. Until a
fork outgrows them, it gets one cheap look in each interval, and the policy is not told of it.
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
        """Pass on all of this worker's forks from now on. Returns whether some may have been held back."""
        return self._bounds.pop(worker, None) is not None

    def rss_by_worker(self) -> dict[int, int]:
        sizes: dict[int, int] = {}
        for worker, rss in self._small.values():
            sizes[worker] = sizes.get(worker, 0) + rss
        return sizes

    def sift(self, fresh: set[int], look_again: bool) -> set[int]:
        """The pids to read in full: fresh ones that are not small jobs, and small jobs that outgrew their bounds."""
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
        # If a small job has forked, read the job too: its child's role depends on it.
        return wanted | {pid for pid in parents if small.pop(pid, None)}
