"""`outrider store`: the size of the reuse store, pruning it, and why jobs were not reused."""

import argparse
import re
from pathlib import Path

from outrider.errors import OutriderError

EXAMPLE = "outrider store\n  outrider store why\n  outrider store prune --max-size 50G"
DEFAULT_DAYS = 30
_UNITS = "BKMGTP"


def add_store_argument(parser: argparse.ArgumentParser, default: object = None) -> None:
    parser.add_argument(
        "--store",
        type=Path,
        default=default,
        metavar="DIR",
        help="the reuse store (default: $OUTRIDER_STORE, or ~/.local/state/outrider/store)",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    size = actions.add_parser("size", help="show what the store holds (the default)")
    prune = actions.add_parser(
        "prune", help=f"drop jobs; with no option, those unused for {DEFAULT_DAYS} days"
    )
    prune.add_argument("--older-than", type=float, metavar="DAYS", help="those unused for so long")
    prune.add_argument(
        "--max-size", type=_bytes, metavar="SIZE", help="the oldest, down to e.g. 50G"
    )
    prune.add_argument("--all", action="store_true", help="every one")
    for action in (size, prune):
        add_store_argument(action, argparse.SUPPRESS)
    why = actions.add_parser("why", help="say why a run's jobs were not reused")
    why.add_argument("run", nargs="?", metavar="RUN", help="a folder or id (default: the latest)")
    why.add_argument("--all", action="store_true", help="a line for each job")


def main(arguments: argparse.Namespace) -> int:
    if arguments.action == "why":
        return _why(arguments)
    from outrider.flow.place import some
    from outrider.flow.reuse import upkeep
    from outrider.flow.reuse.store import Store, store_folder
    from outrider.record.duration import duration

    folder = store_folder(arguments.store)
    if not folder.exists():
        print(f"There is no store in {folder} yet.")
        return 0
    store = Store(folder)
    held = upkeep.usage(store)
    if arguments.action == "prune":
        days, most = arguments.older_than, 0 if arguments.all else arguments.max_size
        if days is not None and not days >= 0:
            raise OutriderError(f"--older-than is {days}", "Give a number of days, from 0.")
        upkeep.prune(store, DEFAULT_DAYS if days is None and most is None else days, most)
        before, held = held, upkeep.usage(store)
        print(f"Removed {some(before.jobs - held.jobs)}, {_size(before.bytes - held.bytes)}.")
    print(
        f"{folder}: {some(held.jobs)}, {_size(held.bytes)}, {duration(held.work_seconds)} of work"
    )
    return 0


def _why(arguments: argparse.Namespace) -> int:
    from outrider.flow.history import find_flow, why_not_reused
    from outrider.flow.place import Place, describe
    from outrider.report.text import clean

    run = find_flow(arguments.run)
    groups: dict[tuple[object, str], list[Place]] = {}
    reused = 0
    for place, reason in why_not_reused(run):
        if reason is None:
            reused += 1
        else:
            groups.setdefault((place if arguments.all else place.step, reason), []).append(place)
    print(f"Run {run.header['id']}: {reused:,} reused, {sum(map(len, groups.values())):,} not.")
    for (_, reason), places in groups.items():
        print(clean(f"{describe(places)}: {reason}"))
    return 0


def _bytes(text: str) -> int:
    if not (size := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGTP]?)I?B?", text.upper())):
        raise argparse.ArgumentTypeError(f"{text} is no size such as 500M or 50G")
    return int(float(size[1]) * 1024 ** _UNITS.index(size[2] or "B"))


def _size(count: int) -> str:
    power = max(count.bit_length() - 1, 0) // 10
    return f"{count / 1024**power:.1f} {_UNITS[power]}iB" if power else f"{count} B"
