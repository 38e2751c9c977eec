"""An adapter relies on the insides of its server, so it leaves alone a version that it does not know."""

import re


def is_known(version: str, oldest: tuple[int, int], too_new: tuple[int, int]) -> bool:
    return oldest <= tuple(map(int, re.findall(r"\d+", version))) < too_new


def unknown_version(package: str, version: str, oldest: tuple[int, int], too_new: tuple[int, int]) -> str:
    """Why the adapter stays out of this version, or ""."""
    return "" if is_known(version, oldest, too_new) else f"it does not know {package} {version}"
