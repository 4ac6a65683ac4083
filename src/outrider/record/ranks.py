"""Sets of ranks, as people write them."""

from collections.abc import Iterable

MAX_RANGES = 6


def rank_ranges(ranks: Iterable[int]) -> list[str]:
    """`["0-3", "7"]`"""
    runs: list[list[int]] = []
    for rank in sorted(ranks):
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    return [str(low) if low == high else f"{low}-{high}" for low, high in runs]


def name_ranks(ranks: list[int]) -> str:
    """`ranks 0-3, 7`"""
    if len(ranges := rank_ranges(ranks)) > MAX_RANGES:
        return f"{len(ranks)} ranks"
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(ranges)}"
