"""What a recycle loses, per runtime (docs/loss.md)."""
