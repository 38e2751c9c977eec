"""Why did it grow, or where does it hang? What is asked of adapters, and what their answers mean (docs/why.md)."""
