"""The plain values that pass between layers: readings from the host, actions for it, and events for the reports."""
