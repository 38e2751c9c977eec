class Refused(ValueError):
    """The request makes no sense, and nothing was changed."""


class Unsettled(RuntimeError):
    """The queue kept changing in ways that pops and pushes do not explain. Trying again is safe."""
