from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """What the command line says. Durations are in seconds."""

    program: str  # the file that `command[0]` names
    command: tuple[str, ...]
    parallelism: int
    log_dir: str
    max_log_bytes: int
    ttl: float | None
    timeout: float
    term_timeout: float
