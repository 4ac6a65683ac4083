"""Any bytes give a verdict or a clear refusal. `python test_fuzz.py SECONDS` fuzzes for longer."""

import json
import random
import sys
import time
from pathlib import Path

import pytest

from outrider.diagnose.text import explain_logs
from outrider.errors import OutriderError
from outrider.logs import windows
from outrider.logs.sources import blocks
from outrider.report.text import render

SEEDS = [log.read_bytes() for log in sorted(Path(__file__).with_name("fixtures").glob("*.log"))]
PIECES = [
    *(b"\n", b"\r", b"\r\n", b"\0", b"\xff", b"\x1b[", b"\x1b]", b"{", b"}", b": ", b"9" * 5000),
    *(b"[rank1]: ", b"Caused by: ", b"\nCaused by:\n", b"Command error:\n", b"    shell:\n"),
    *(b"Traceback (most recent call last):\n", b"  what():  ", b"Error:", b"Exception\n"),
    *(b"2024-02-30 25:61:61 ", b"Xyz 31 23:59:59 ", b"\n23:59:59 ", b"I0229 00:00:00 "),
    *(b'\n{"log": "\\ud800", "time": 1e400}\n', b'\n{"msg": "x", "ts": [], "error": {}}\n'),
    *(b"    jobid: 1\n", b"Finished job 1.\n", b"[job a] /$ x\n", b"[job a] completed x\n"),
]


def mutated(seed):
    dice = random.Random(seed)
    data = bytearray(dice.choice(SEEDS))
    for _ in range(dice.choice([1, 3, 30])):
        at, other = dice.randrange(len(data) + 1), dice.choice(SEEDS)
        start = dice.randrange(len(other))
        insert = dice.choice(
            [b"", dice.choice(PIECES), other[start : start + dice.randrange(3000)]]
        )
        data[at : at + dice.choice([0, 0, 1, 50, 9999])] = insert
    return bytes(data)


def check(data, failed=None):
    try:
        verdict = explain_logs([("job.log", data)], failed=failed)
    except OutriderError as error:
        assert "binary" in error.cause or "damaged" in error.cause
        return
    json.dumps(verdict.to_json(), allow_nan=False)
    assert all(line.isprintable() for line in render(verdict, colour=False, width=80).splitlines())
    for evidence in (evidence for finding in verdict.findings for evidence in finding.evidence):
        assert 1 <= evidence.line <= data.count(b"\n") + 1


def test_mutated_logs():
    for seed in range(300):
        check(mutated(seed), [None, True][seed % 2])


def test_mutated_logs_across_many_windows(monkeypatch):
    for name, size in (("SIZE", 6000), ("BEHIND", 900), ("AHEAD", 300)):
        monkeypatch.setattr(windows, name, size)
    monkeypatch.setattr(windows, "blocks", lambda log, advance: blocks(log, advance, 1500))
    for seed in range(40):
        check(b"".join(mutated(seed * 9 + part) for part in range(9)))


@pytest.mark.parametrize("piece", PIECES, ids=range(len(PIECES)))
def test_one_piece_alone_and_over_and_over(piece):
    check(piece)
    check(piece * (100_000 // len(piece)))


if __name__ == "__main__":
    end = time.monotonic() + float(sys.argv[1])
    while time.monotonic() < end:
        seed = random.getrandbits(32)
        try:
            check(mutated(seed), [None, True][seed % 2])
        except Exception as error:
            print(f"mutated({seed}): {error!r}")
