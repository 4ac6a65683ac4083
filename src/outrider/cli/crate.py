"""`outrider crate`: a workflow's run as a Workflow Run RO-Crate."""

import argparse
import sys
from pathlib import Path

from outrider.errors import MissingExtra

EXAMPLE = "outrider crate --output run.crate.zip"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", nargs="?", metavar="RUN", help="a folder or id (default: the latest workflow's run)")
    add(
        "-o", "--output", type=Path, metavar="PATH", help="a new folder or .zip (default: ID.crate)"
    )
    add("--no-data", action="store_true", help="refer to inputs and outputs; do not copy them")
    add("--license", default="notspecified", metavar="URL", help="the crate's licence")


def main(arguments: argparse.Namespace) -> int:
    try:
        from outrider.flow.crate import export
    except ModuleNotFoundError as error:
        raise MissingExtra(str(error.name), "cwl") from error
    from outrider.flow.history import find_flow
    from outrider.report.text import clean

    run = find_flow(arguments.run)
    target = arguments.output or Path(f"{run.header['id']}.crate")
    for path in export(run, target, not arguments.no_data, arguments.license):
        print(f"outrider: {clean(path)} has changed since the run: left out", file=sys.stderr)
    print(target)
    return 0
