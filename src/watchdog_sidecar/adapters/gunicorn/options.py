"""What a config file can ask of the adapter."""

# What the config that is being read has asked for. The master takes it from here.
requested: dict[str, float] = {}


def gc_between_requests(after_seconds: float = 10) -> None:
    """Make sync workers put off full garbage collections, and run one after this much request time."""
    if not isinstance(after_seconds, int | float) or after_seconds <= 0:
        raise ValueError(f"gc_between_requests takes a positive number of seconds, not {after_seconds!r}")
    requested["gc_after"] = after_seconds
