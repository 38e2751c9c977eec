"""The names inside each server that its adapter relies on, and that the server's next release may change.

A name is `module:path`. The last part of the path is an attribute of a module or a class, one that a class gives its
instances, or a parameter of a function. whole.py checks them, and a test renames each in a copy of the server.

A key is the server's package. A second word says when that list applies as well: a worker class, or a major version.
"""

RELIED_ON: dict[str, tuple[str, ...]] = {}
