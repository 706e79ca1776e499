"""Where the command starts. It imports nothing until Ctrl-C can end it quietly."""


def start() -> None:
    try:
        from racetrace.main import main

        main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    start()
