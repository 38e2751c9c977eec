"""The sentences that the command and the page share."""

from redis import RedisError, ResponseError
from redis.sentinel import MasterNotFoundError

from watchdog_sidecar.queues.jobs import Job, to_json
from watchdog_sidecar.queues.layout import Resque
from watchdog_sidecar.queues.operations import Result
from watchdog_sidecar.text import printable, some
from watchdog_sidecar.units import counted

MAX_ARGS_CHARS = 1000


def jobs(count: int) -> str:
    return counted(count, "job")


def arguments(job: Job) -> str:
    text = to_json(job.args)
    return printable(text[:MAX_ARGS_CHARS]) + ("..." if text[MAX_ARGS_CHARS:] else "")


def selection(job_class: str, args: str) -> str:
    return printable(f"{job_class} with " + ("any arguments" if args == "[]" else f"arguments that begin {args}"))


def progress(result: Result) -> str:
    read = f"Read {result.scanned:,} of {jobs(result.scanned + result.remaining)}"
    if result.moved:
        return f"{read}; {result.moved:,} moved"
    return f"{read}; {result.matched:,} matched" if result.matched else read


def holds(result: Result, source: str) -> str:
    classes = "1 class" if len(result.classes) == 1 else f"{len(result.classes):,} classes"
    return printable(f"{source} holds {jobs(result.scanned)} of {classes}.")


def found(result: Result, source: str, job_class: str = "") -> str:
    of_class = f", of the class {job_class}" if job_class else ""
    shown = f"; showing the first {len(result.jobs):,}" if 0 < len(result.jobs) < result.matched else ""
    return printable(f"Matched {result.matched:,} of {jobs(result.scanned)} in {source}{of_class}{shown}.")


def moved(result: Result, source: str, target: str, dry_run: bool = False) -> str:
    what = f"Would move {jobs(result.matched)}" if dry_run else f"Moved {jobs(result.moved)}"
    return printable(f"{what} from {source} to {target}.")


def cut_short(cause: str, result: Result, source: str, target: str) -> str:
    # "At least", since the last step may have run though its reply never came.
    progress = printable(f"At least {jobs(result.moved)} moved from {source} to {target}")
    return f"The move was cut short: {cause.rstrip('.')}. {progress}, and none is lost; run it again to finish."


def malformed(result: Result) -> list[str]:
    return [f"Malformed payloads, which stay where they are: {result.malformed:,}."] if result.malformed else []


def remarks(result: Result) -> list[str]:
    lines = malformed(result)
    if result.classes and not result.matched:
        classes = [f"{name[:200]} ({count:,})" for name, count in result.classes.most_common()]
        lines.append(f"The queue holds {some(classes)}.")
    return lines


def unattended(resque: Resque, target: str) -> list[str]:
    try:
        return [] if resque.has_worker(target) else [f"No registered worker reads {target!r} yet."]
    except RedisError as error:  # this is only advice, and must not make a finished move look failed
        return [f"Cannot tell whether a worker reads {target!r}. {failure(error)}"]


def failure(error: Exception) -> str:
    if isinstance(error, MasterNotFoundError):  # its text can hold the Sentinels' password
        return "Redis: no Sentinel knows of a master that is up"
    if isinstance(error, ResponseError) and "maxmemory" in str(error):
        return "Redis is at its `maxmemory`. Free some of its memory, or raise that limit"
    return printable(f"Redis: {error}" if isinstance(error, RedisError) else str(error))
