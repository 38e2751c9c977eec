"""Finds out which jobs grow this process, within a fixed share of its time (docs/why.md#which-job-leaks)."""

import gc
from _thread import allocate_lock
from math import isqrt
from time import monotonic_ns, thread_time_ns

from watchdog_sidecar.adapters.counter_file import is_sampling_off
from watchdog_sidecar.adapters.heap import Heap, own_rss
from watchdog_sidecar.adapters.leak_samples import SamplesByName

_MS = 1_000_000
_SECOND = 1000 * _MS
_GROWTH_STEP = 2**20
_MIN_WATCH = 60 * _SECOND
_ONE_PART_IN = 100  # sampling may take one part in this many of the elapsed time
_SAVED_UP = 30 * _MS  # the largest saved-up time budget, so that a fast leak is sampled before it ends the worker
_LONGEST_PAUSE = 50 * _MS
_SLOW_READINGS = 3
# A sample pauses the worker. So each name's first jobs are all sampled, and later jobs more and more rarely.
_FIRST_OF_A_NAME, _FIRST_IN_ALL, _MIN_GAP = 12, 400, 20
_FEW_OBJECTS = 2000  # the most that any Python lets its youngest generation grow to, by default


def _older_collections() -> int:
    return sum(generation["collections"] for generation in gc.get_stats()[1:])


class LeakSampler:
    """A sample is one job that ran alone: what the heap gained while it ran, and still had when the next began.

    The reporter calls `between_jobs` from `wake_at` on, and `job_ended` while `watching`.
    """

    def __init__(self) -> None:
        self.wake_at = 0
        self.watching = False
        self.suspects: list[tuple[str, int, int]] = []
        self._samples = SamplesByName()
        self._lock = allocate_lock()  # never waited for
        self._born = self._look_at = self._watch_until = self._peak_rss = 0
        self._origin: tuple[int, Heap] | None = None  # RSS and heap at the first verdict
        self._paid_until = 0
        self._slow_readings = 0
        self._collections_at_start = _older_collections()
        self._verdict_due = False
        self._firsts: dict[str, int] = {}
        self._firsts_left = _FIRST_IN_ALL
        self._sample_at = 0  # the job count at which the next sample is due
        self._open: tuple[int, Heap] | None = None  # the job count at the end of the sampled job; the heap before it
        self._gain: tuple[str, int] | None = None

    def between_jobs(self, now: int, done: int, name: str) -> None:
        """A job of this name is about to begin, and no other is running."""
        affordable = self.watching and self._paid_until <= now
        wanted = affordable and (done >= self._sample_at or self._is_new(name))
        look = now >= self._look_at
        if not (wanted or look or self._open) or not self._lock.acquire(False):
            return
        try:
            began = thread_time_ns()
            sample, gain, self._open, self._gain = self._open, self._gain, None, None
            gain = gain if sample and sample[0] == done else None
            heap = None
            if wanted or gain:
                self._collect_fresh_garbage()
                heap = self._read_heap()
            if sample and gain and heap:
                self._record(*gain, sample[1], heap)
            if look:
                self._look(now)
            if self._verdict_due and (heap or affordable):
                self._judge(heap or self._read_heap())
            if wanted and heap:
                self._open = done + 1, heap
                self._count_sample(now, done, name)
            self._pay(now, began)
            self.wake_at = 0 if self.watching or self._open else self._look_at
        finally:
            self._lock.release()

    def job_ended(self, name: str, done: int, running: int) -> None:
        self._samples[name].jobs += 1
        if (sample := self._open) and sample[0] == done and not running:
            began = thread_time_ns()
            self._gain = name, Heap.read().since(sample[1])
            self._pay(monotonic_ns(), began)

    def _is_new(self, name: str) -> bool:
        return self._firsts_left > 0 and self._firsts.get(name, 0) < _FIRST_OF_A_NAME

    def _count_sample(self, now: int, done: int, name: str) -> None:
        if self._is_new(name):
            self._firsts[name] = self._firsts.get(name, 0) + 1
            self._firsts_left -= 1
        if done >= self._sample_at:
            gap = max(isqrt(done) // 3, _MIN_GAP)
            self._sample_at = done + gap // 2 + hash((now, done)) % gap  # random, or jobs that alternate could hide

    def _record(self, name: str, gain: int, before: Heap, after: Heap) -> None:
        until_next = after.since(before)
        # A full collection frees what earlier jobs dropped, which says nothing of this one.
        if min(gain, until_next) >= 0 or after.full_collections == before.full_collections:
            self._samples[name].add(gain, until_next)

    def _look(self, now: int) -> None:
        rss = own_rss()
        if not self._born:
            self._born, self._peak_rss = now, rss
        age = now - self._born
        self._look_at = now + min(max(age // 8, 10 * _MS), _SECOND)
        if rss >= self._peak_rss + _GROWTH_STEP:
            # The older the worker, the slower the leak that this step may belong to.
            self._peak_rss, self._watch_until = rss, now + max(age, _MIN_WATCH)
        if self._origin and self.suspects and 2 * (rss - self._origin[0]) < self.suspects[0][1]:
            self.suspects = []  # the memory has been given back
        self._verdict_due = self.watching = (
            now < self._watch_until and self._slow_readings < _SLOW_READINGS and not is_sampling_off()
        )

    def _collect_fresh_garbage(self) -> None:
        """Collect the cycles that the last job dropped, so that they do not count as kept memory.

        Only the youngest generation is collected, and only while it is small. Even that brings the next older
        collection forward, which copies the pages shared with the master. So wait until an older collection has run
        anyway.
        """
        small = gc.get_count()[0] <= _FEW_OBJECTS and 0 < gc.get_threshold()[0] <= _FEW_OBJECTS
        if small and gc.isenabled() and _older_collections() > self._collections_at_start:
            gc.collect(0)

    def _read_heap(self) -> Heap:
        began = thread_time_ns()
        heap = Heap.read()
        self._slow_readings = self._slow_readings + 1 if thread_time_ns() - began > _LONGEST_PAUSE else 0
        return heap

    def _judge(self, heap: Heap) -> None:
        self._verdict_due = False
        rss = own_rss()
        first_rss, first = self._origin = self._origin or (rss, heap)
        self.suspects = self._samples.suspects(heap.since(first), heap.at_most_since(first), rss - first_rss)

    def _pay(self, now: int, began: int) -> None:
        spent = thread_time_ns() - began
        self._paid_until = max(self._paid_until, now - _SAVED_UP * _ONE_PART_IN) + spent * _ONE_PART_IN
