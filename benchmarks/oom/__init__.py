"""OOM kills and cut requests on a real kernel. docs/figures.md has the method."""
