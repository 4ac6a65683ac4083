"""Timestamps, silences and steps."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outrider.logs.stamps import find_stamp
from outrider.logs.steps import read_steps

FIXTURES = Path(__file__).parent.parent / "diagnose" / "fixtures"
DATED = [
    "%Y-%m-%d %H:%M:%S,000 x",
    "[%Y-%m-%dT%H:%M:%S.000000000Z] x",
    "%y/%m/%d %H:%M:%S INFO x",
    "%m/%d/%Y %I:%M:%S %p - x",
    "[%a %b %d %H:%M:%S %Y]",
    "%a %b %d %H:%M:%S UTC %Y",
]
UNDATED = ["I%m%d %H:%M:%S.000 1 a.cc:1] x", "INFO %m-%d %H:%M:%S x", "%b-%d %H:%M:%S.000 x"]


def stamp(text):
    return find_stamp(text.encode(), 0, len(text))


def times(tmp_path, text):
    (log := tmp_path / "job.log").write_text(text)
    return read_steps([log])


@given(st.integers(10**9, 2 * 10**9), st.sampled_from(DATED))
def test_dated_stamps_round_trip(seconds, style):
    assert stamp(datetime.fromtimestamp(seconds, UTC).strftime(style)).seconds == seconds


def test_zones_are_applied():
    same = ["2024-01-02T03:00:00Z", "2024-01-02T08:30:00+05:30", "2024-01-01 23:30:00 -0330"]
    assert len({stamp(text).seconds for text in same}) == 1


@pytest.mark.parametrize(
    "text", ["5/9 [01:02:03<04:05:06]", "2024-13-45 01:02:03", "aa:10:20:30:40"]
)
def test_other_digits_are_no_stamps(text):
    assert stamp(text) is None


@pytest.mark.parametrize("style", [*DATED, *UNDATED, "[%H:%M:%S] x"])
def test_a_silence_is_found_across_new_year(tmp_path, style):
    start = datetime(2023, 12, 31, 22, 0)
    moments = [start + timedelta(seconds=n + 7200 * (n >= 3210)) for n in range(5000)]
    read = times(tmp_path, "".join(f"{moment.strftime(style)}\n" for moment in moments))
    assert read.end - read.start == 4999 + 7200
    assert [(s.line, s.seconds) for s in read.silences] == [(3210, 7201)]
    assert read.silences[0].start - read.start == 3209


def test_a_second_zone_makes_no_silence(tmp_path):
    lines = (f"2024-01-02 03:00:{n:02} local\n2024-01-02T11:00:{n:02}Z utc\n" for n in range(50))
    read = times(tmp_path, "".join(lines))
    assert (read.end - read.start, read.silences) == (49, [])


def test_lines_without_stamps_are_no_silence(tmp_path):
    read = times(tmp_path, "2024-01-02 03:00:00 a\n" + "epoch 1\n" * 99 + "2024-01-02 09:00:00 b\n")
    assert (read.end - read.start, read.silences) == (6 * 3600, [])


def test_the_jobs_of_a_real_scatter_are_one_group():
    steps = read_steps([FIXTURES / "cwltool-healthy.log"]).steps
    assert [(s.name, s.group, s.finished) for s in steps] == [
        (name, "count", True) for name in ("count", "count_2", "count_3")
    ]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (
            "[Fri Jun  9 16:06:00 2023]\nrule align:\n    output: a\n    jobid: 4\n\n"
            "[Fri Jun  9 16:08:00 2023]\nFinished job 4.\n",
            "align (4)",
        ),
        (
            "Jul-19 15:00:00.000 [Task submitter] INFO  S - [ab/cd] Submitted process > align (1)\n"
            "Jul-19 15:02:00.000 [Task monitor] DEBUG M - Task completed > TaskHandler[id: 1;"
            " name: align (1); status: COMPLETED; exit: 0]\n",
            "align (1)",
        ),
        (
            "[2024-01-02T03:00:00+0000] [I] Issued job 'align' kind-x/instance-a1 v1\n"
            "[2024-01-02T03:02:00+0000] [I] Job ended: 'align' kind-x/instance-a1 v1\n",
            "align",
        ),
    ],
)
def test_steps_of_other_engines(tmp_path, text, name):
    (step,) = times(tmp_path, text).steps
    assert (step.name, step.group, step.end - step.start) == (name, "align", 120)


def test_a_spark_stage_is_a_step(tmp_path):
    (step,) = times(
        tmp_path,
        "24/01/02 03:00:00 INFO DAGScheduler: Submitting ResultStage 0 (PythonRDD[1] at count)\n"
        "24/01/02 03:02:00 INFO DAGScheduler: ResultStage 0 (count at a.py:1) finished in 120 s\n",
    ).steps
    assert (step.name, step.end - step.start) == ("Stage 0", 120)
