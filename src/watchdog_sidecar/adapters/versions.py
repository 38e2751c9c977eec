"""An adapter relies on the insides of its server, so it leaves alone a version that it does not know."""

import re


def is_known(version: str, oldest: tuple[int, int], too_new: tuple[int, int]) -> bool:
    return oldest <= tuple(map(int, re.findall(r"\d+", version))) < too_new
