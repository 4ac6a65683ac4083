"""`outrider explain`: the verdict on logs or a run."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from outrider.diagnose import explain
from outrider.errors import OutriderError

EXAMPLE = "outrider explain slurm-4711.out slurm-4711.err"
_QUIET_S = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        help="the logs of one job, a folder of them, - for standard input, or a run"
        " (default: the latest run)",
    )
    parser.add_argument("--json", action="store_true", help="print the verdict as JSON")
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="also write a page with the verdict and timeline"
    )


def main(arguments: argparse.Namespace) -> int:
    paths, page = [Path(path) for path in arguments.paths], arguments.html
    if page and page.exists() and any(p.is_file() and p.samefile(page) for p in paths):
        raise OutriderError(f"--html would overwrite the log {page}", "Name another file.")
    with _progress_bar() as progress:
        verdict = explain(*paths, progress=progress)
    if page:
        from outrider.record.store import find_run
        from outrider.report.html import write_page

        write_page(
            page,
            verdict,
            [p if p.exists() or str(p) == "-" else find_run(str(p)).path for p in paths]
            or [find_run(None).path],
        )
    if arguments.json:
        print(json.dumps(verdict.to_json()))
    else:
        from outrider.report.text import show

        show(verdict, sys.stdout)
    return 0


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, once reading has taken long enough to be worth loading one."""
    due, bar = time.monotonic() + _QUIET_S, None

    def update(done: int, total: int) -> None:
        nonlocal bar
        if bar is None and total and time.monotonic() > due and sys.stderr.isatty():
            from tqdm import tqdm

            bar = stack.enter_context(
                tqdm(total=total, initial=done, unit="B", unit_scale=True, leave=False)
            )
        if bar is not None:
            bar.update(done - bar.n)

    with ExitStack() as stack:
        yield update
