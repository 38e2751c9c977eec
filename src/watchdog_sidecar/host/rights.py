"""Whether a user may read a file, as the kernel would decide it.

The watchdog cannot simply become that user for a moment: it runs without the capability to do so.
"""

import os
import re
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

READ, SEARCH = 4, 1
# The kinds of entry in an access control list, from linux/posix_acl.h.
_NAMED_USER, _OWNING_GROUP, _NAMED_GROUP = 0x02, 0x04, 0x08


class User(NamedTuple):
    uid: int
    groups: frozenset[int]

    def may(self, wanted: int, path: str, status: os.stat_result) -> bool:
        return self.uid == 0 or any(bits & wanted == wanted for bits in self._granted(path, status))

    def _granted(self, path: str, status: os.stat_result) -> list[int]:
        owner, group, others = status.st_mode >> 6, status.st_mode >> 3, status.st_mode
        if self.uid == status.st_uid:
            return [owner]
        # Where there is a list, the mode's bits for the group are the most that any entry grants.
        entries = _access_list(path) or [(_OWNING_GROUP, group, 0)]
        by_name = [bits & group for kind, bits, uid in entries if kind == _NAMED_USER and uid == self.uid]
        by_group = [
            bits & group
            for kind, bits, gid in entries
            if (kind == _NAMED_GROUP and gid in self.groups) or (kind == _OWNING_GROUP and status.st_gid in self.groups)
        ]
        return by_name or by_group or [others]


def _access_list(path: str) -> list[tuple[int, int, int]]:
    if sys.platform == "linux":
        with suppress(OSError):
            return list(struct.iter_unpack("<HHI", os.getxattr(path, "system.posix_acl_access")[4:]))
    return []


def users_of(folder: str) -> frozenset[User]:
    """The users that the process with this /proc folder acts for.

    A setuid program has two: its owner, and the user who ran it and chose its arguments.
    """
    # Uid:    1000    0       0       0        (real, effective, saved, and the one for files)
    # Groups: 4 27
    status = Path(folder, "status").read_bytes()
    uids, gids, groups = (
        list(map(int, b"".join(re.findall(rb"\n%b:(.*)" % key, status)).split())) for key in (b"Uid", b"Gid", b"Groups")
    )
    return frozenset(User(uids[which], frozenset([gids[which], *groups])) for which in (0, -1))
