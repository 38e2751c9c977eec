"""Finds out why a worker grew or where it hangs, by asking its adapter (docs/why.md)."""
