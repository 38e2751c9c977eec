"""The only code that touches the OS. `system.Host` turns it into observations, and performs actions."""
