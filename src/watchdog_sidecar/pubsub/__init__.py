"""`watchdog pubsub`, which runs a command for each message, and the inbox that the adapter shares with it.

One loop (`runner`) owns the running commands (`task`) and takes messages from the `inbox`. It never waits
for the network: one thread pulls (`puller`), and another sends acks and renewals (`leases`).
"""
