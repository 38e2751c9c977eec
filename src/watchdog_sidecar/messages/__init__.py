"""What crosses a layer: readings from the host, actions for it, and events for the reports. Plain values."""
