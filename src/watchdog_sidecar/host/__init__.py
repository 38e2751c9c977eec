"""The only code that touches the OS. `host.Host` turns it into observations, and performs actions."""
