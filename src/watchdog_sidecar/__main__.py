from watchdog_sidecar.cli import main

main(prog_name="watchdog")
