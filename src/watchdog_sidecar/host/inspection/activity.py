"""What a process that a worker has left behind is waiting for."""

from contextlib import suppress
from itertools import chain

from watchdog_sidecar.host.inspection.descriptors import open_files, tcp_sockets, unix_sockets
from watchdog_sidecar.messages.readings import Activity


def read_activity(folder: str, cpu_time: float, rss: int) -> Activity:
    # The kernel function that it sleeps in: pipe_read, anon_pipe_read or pipe_wait, and futex_wait_queue or the like.
    place = ""
    with suppress(OSError), open(f"{folder}/wchan") as wchan:
        place = wchan.read()
    held = set((open_files(folder) or {}).values())
    sockets = chain(tcp_sockets(folder, only_listening=True), unix_sockets(folder))
    listens = any(socket.listens and socket.file in held for socket in sockets)
    if place.endswith(("pipe_read", "pipe_wait")):
        return Activity(cpu_time, rss, "pipe", listens)
    return Activity(cpu_time, rss, "lock" if "futex" in place else "", listens)
