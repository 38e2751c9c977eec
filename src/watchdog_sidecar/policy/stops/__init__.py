"""From a worker's turn to its exit: confirmation, hook or eviction, and the stop sequence."""
