import sys


def main() -> None:
    if sys.argv[1:3] == ["exec", "--"] and sys.argv[3:]:  # importing click would double the time that this takes
        from watchdog_sidecar.loader.launch import become

        become(sys.argv[3:])
    from watchdog_sidecar import cli

    cli.main(prog_name="watchdog")


if __name__ == "__main__":
    main()
