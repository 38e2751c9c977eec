"""The rows of Sidekiq, Dramatiq and Huey, under the load of the queue rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from harness.loss import queues
from harness.loss.rows import Mode
from harness.queues import Queue
from harness.sandbox import Sandbox
from harness.threaded_queues import Dramatiq, Huey, Sidekiq


def several(
    kind: Callable[[Sandbox], Queue], arguments: list, adapter: bool, sandbox: Sandbox, mode: Mode
) -> queues.Started:
    """Dramatiq's are masters, since a long job holds up the reload of its own. Plain TERM goes to those."""
    queue = kind(sandbox)
    return queue, queue.supervise(queues.WORKERS, *arguments, adapter=adapter and mode is Mode.OURS)


def huey_processes(sandbox: Sandbox, mode: Mode) -> queues.Started:
    queue = Huey(sandbox)
    limit = ["--max-tasks", queues.BUILT_IN_JOBS] if mode is Mode.BUILT_IN else []
    consumer = queue.start("-k", "process", "-w", queues.WORKERS, "-c", 1, *limit, adapter=mode is Mode.OURS)
    return queue, queue.match(consumer)


ROWS = [
    replace(queues.row("Sidekiq 6", partial(several, Sidekiq, [], True)), share=2),
    queues.row("Sidekiq 8", partial(several, partial(Sidekiq, version=8), [], True)),
    replace(queues.row("Sidekiq 6, no adapter", partial(several, Sidekiq, [], False)), share=0.25, compared=False),
    replace(queues.row("Dramatiq", partial(several, Dramatiq, ["-p", 1], True)), share=2),
    replace(queues.row("Huey threads", partial(several, Huey, ["-w", 3], True)), share=2),
    replace(queues.row("Huey processes", huey_processes, "--max-tasks"), share=0.25),
]
