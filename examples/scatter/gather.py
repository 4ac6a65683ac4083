"""Adds up the blocks' censuses. The widest gap may lie within a block, or between two."""

import json
import sys
from itertools import pairwise
from pathlib import Path

blocks = [json.loads(Path(name).read_text()) for name in sys.argv[1:]]
blocks = [block for block in blocks if block["count"]]
gaps = [block["gap"] for block in blocks if block["gap"]]
gaps += [[left["ends"][1], right["ends"][0]] for left, right in pairwise(blocks)]
low, high = max(sorted(gaps), key=lambda pair: pair[1] - pair[0])
print(f"{sum(block['count'] for block in blocks):,} primes")
print(f"widest gap: {high - low}, after {low:,}")
