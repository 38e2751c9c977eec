"""What the policy knows of processes, groups and pools. Each part names the one module that writes it."""
