"""OOM kills and cut requests on a real kernel. docs/memory.md has the method."""
