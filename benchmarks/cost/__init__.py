"""What the watchdog costs and how soon it acts, beside monit and process-exporter."""
