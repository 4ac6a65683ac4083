"""`outrider stop`"""

import argparse
import os
import signal
import time

from outrider.cli.jobflags import seconds

EXAMPLE = "outrider stop --grace 60"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", nargs="?", metavar="RUN", help="a run's folder or id (default: the live one)"
    )
    parser.add_argument(
        "--grace", type=seconds, metavar="S", help="from TERM to KILL (default: the run's)"
    )


def main(arguments: argparse.Namespace) -> int:
    from outrider.launch.mailbox import ask, live_run
    from outrider.record.reader import Run

    run = live_run(arguments.run)
    if run.header["kind"] == "flow" and run.is_local:
        os.kill(run.header["pid"], signal.SIGINT)
    else:
        ask(run, "stop", grace=arguments.grace)
    while Run(run.path).live:
        time.sleep(0.1)
    print(f"Stopped {run.header['id']}.")
    return 0
