"""The command `skerry` of pip's package. It runs the program within this Python, which plug-ins then use."""

import signal

# A scheduler's signal must wait until the run can take it, so this comes before any other import.
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGUSR2})


def main() -> None:
    from skerry.program.packaged import run

    run()


if __name__ == "__main__":
    main()
