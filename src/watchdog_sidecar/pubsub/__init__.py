"""`watchdog pubsub`: one loop (`runner`) that starts a command (`task`) for each message."""
