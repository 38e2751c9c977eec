"""What a recycle loses, per runtime (docs/figures.md)."""
