"""A worker's RSS over the last hour: only its changes, and few of those."""

from array import array

WINDOW = 3600
MAX_POINTS = 48


class History:
    __slots__ = ("_points",)

    def __init__(self, copy_of: "History | None" = None) -> None:
        self._points: array[int] = array("I", copy_of._points if copy_of else ())  # age in seconds and KiB, in turn

    def note(self, age: float, rss: int) -> None:
        second = max(int(age), 0)
        if len(self._points) > 2 and self._points[-2] == second:
            del self._points[-2:]
        self._points.extend((second, min(rss >> 10, 2**32 - 1)))
        if len(self._points) > 2 * MAX_POINTS:
            self._thin(age)

    def points(self, age: float) -> list[tuple[int, int]]:
        """(seconds ago, RSS), the oldest first. Each value holds until the next."""
        flat, now = self._points.tolist(), int(age)
        points = [(min(max(now - at, 0), WINDOW), kib << 10) for at, kib in zip(flat[::2], flat[1::2], strict=True)]
        expired = sum(ago == WINDOW for ago, _ in points)
        return points[max(expired - 1, 0) :]

    def _thin(self, age: float) -> None:
        """Keep the peak of each stretch of time, and the present value."""
        *past, present = points = self.points(age)
        stretch = 2 ** (2 * points[0][0] // MAX_POINTS).bit_length()  # a power of two, so that stretches only merge
        peaks: dict[int, tuple[int, int]] = {}
        for ago, rss in past:
            key = (int(age) - ago) // stretch
            peaks[key] = max(peaks.get(key, (0, 0)), (rss, ago))
        kept = [*((ago, rss) for rss, ago in peaks.values()), present]
        self._points = array("I", (value for ago, rss in kept for value in (max(int(age) - ago, 0), rss >> 10)))
