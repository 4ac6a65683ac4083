"""What is concluded from spans, and what must not be."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from outrider.record.spans import Span, Track
from outrider.timeline.analysis import Timeline
from outrider.timeline.compare import compare
from outrider.timeline.lanes import lay_out
from outrider.timeline.sources import load
from outrider.timeline.streams import measure, percentile
from timeline.traces import MAIN, analyse, outline, points, saved, server, span


def ranks(count):
    return [Track(pid=10 + rank, rank=rank) for rank in range(count)]


def test_a_server_whose_stages_start_in_turn(tmp_path):
    timeline = Timeline(load([saved(tmp_path / "t.json", server())]))
    figures = timeline.to_json()
    assert (figures["seconds"], figures["spans"], figures["leftover"]) == (90, 13, 2)
    assert [s["seconds"] for s in figures["in_turn"]] == approx([58.999, 28])
    assert figures["overlap_saves_s"] == approx(28)
    gaps = [(gap["stage"], gap["before"], round(gap["seconds"])) for gap in figures["gaps"]]
    assert gaps == [("0", "entered", 10), ("0", "graphs", 24), ("1", "entered", 12)]
    assert (figures["largest"]["name"], figures["largest"]["mostly"]["name"]) == (
        "graphs",
        "compile",
    )
    assert "although their waits read zero" in points(timeline)["in-turn"].summary


def test_stages_that_overlap_are_not_in_turn():
    a, b = Track(pid=1, stage="a"), Track(pid=2, stage="b")
    assert not analyse(span("up", 0, 10, a), span("up", 5, 16, b)).in_turn
    assert analyse(span("up", 0, 10, a), span("up", 10, 16, b)).saving == approx(6)


def test_repeats_and_numbered_names_fold():
    epochs = [span(f"epoch {n}", 10 * n, 10 * n + 9) for n in range(3)]
    steps = [span("step", 10 * n + s, 10 * n + s + 1) for n in range(3) for s in (1, 3)]
    timeline = analyse(*epochs, *steps, span("layer_0", 40, 41), span("layer_1", 41, 42))
    assert outline(timeline) == ["epoch *:3", " step:6", "layer_0:1", "layer_1:1"]
    assert (timeline.rows[0].seconds, timeline.rows[0].self_seconds) == approx((27, 21))


def test_the_critical_path_follows_what_ended_last():
    threads = [Track(pid=1, thread=name) for name in "ab"]
    timeline = analyse(
        span("load", 0, 10), span("fast", 1, 4, threads[0]), span("slow", 1, 9, threads[1])
    )
    assert {row.name: row.critical for row in timeline.critical_path} == approx(
        {"load": 2, "slow": 8}
    )


def test_a_background_thread_stays_out_of_the_steps():
    helper = Track(pid=1, thread="prefetch")
    steps = [span("step", n, n + 1) for n in range(1, 9)]
    fetches = [span("fetch", 1.2, 1.4, helper), span("fetch", 2.5, 3.5, helper)]
    timeline = analyse(span("train", 0, 10), *steps, *fetches)
    assert outline(timeline) == ["train:1", " step:8", " fetch:2"]
    assert {row.name for row in timeline.critical_path} == {"train", "step"}


def test_a_long_guest_is_not_searched_anew_for_every_gap():
    """That would take hours here, and meet the time limit of the tests."""
    helper, count = Track(pid=1, thread="loader"), 60_000
    spans = [span("train", 0, count), span("load", 0.1, count, helper)]
    spans += [span("step", n, n + 0.5) for n in range(count)]
    spans += [span("fetch", n + 0.6, n + 0.7, helper) for n in range(count)]
    path = {row.name: row.critical for row in analyse(*spans).critical_path}
    assert path == approx({"step": 30_000, "load": 24_000, "fetch": 6000}, rel=1e-3)


def test_peers_are_not_nested_in_each_other():
    one, other = (Track(pid=pid, stage="s") for pid in (1, 2))
    assert outline(analyse(span("load", 0, 10, one), span("load", 1, 9, other))) == ["load:2"]


@pytest.mark.parametrize("count", [2, 4])
def test_the_straggler_is_named_and_not_the_ranks_that_wait_for_it(count):
    spans = []
    for track in ranks(count):
        for step in range(20):
            computed = step + (0.9 if track.rank == 1 else 0.5)
            spans += [span("step", step, step + 1, track), span("forward", step, computed, track)]
            spans.append(span("all_reduce", computed, step + 1, track))
    timeline = analyse(*spans)
    assert max(timeline.critical_path, key=lambda row: row.critical).critical == approx(18)
    [found] = timeline.stragglers
    assert (found.rank, found.row.name, found.excess) == (1, "forward", approx(8, abs=0.01))


def test_small_differences_and_phases_cut_short_make_no_straggler():
    a, b = ranks(2)
    assert not analyse(span("load", 0, 10, a), span("load", 0, 12, b)).stragglers
    assert not analyse(span("sync", 0, 1, a), span("sync", 0, 60, b, open=True)).stragglers


def test_only_the_innermost_slow_phase_is_blamed():
    spans = []
    for track, end in zip(ranks(3), (3, 3, 9), strict=True):
        spans += [span("setup", 0, end + 1, track), span("read", 1, end, track)]
    assert (
        points(analyse(*spans))["straggler"].summary
        == "rank 2 (8.0s) lags in read, where 2.0s is usual"
    )


@pytest.mark.parametrize(
    ("count", "end", "advised"), [(4, 10, True), (1, 10, False), (4, 600, False)]
)
def test_preload_is_advised_where_it_would_help(count, end, advised):
    spans = []
    for track in ranks(count):
        spans += [span("rank", 0, end, track, life=True), span("import torch", 0.1, 6, track)]
        spans.append(span("import yaml", 6, 6.1, track))
    advice = [
        point.advice for topic, point in points(analyse(*spans)).items() if topic == "imports"
    ]
    assert advice == ["Add `--preload torch` to import once a node."] * advised


def test_stream_figures():
    figures = measure([(0.1, 0.2), (0.5, 0.2), (0.6, 0.6)])
    assert figures == approx({"ttfa_s": 0.1, "playback_start_s": 0.3, "stall_s": 0.2, "rtf": 0.6})
    assert [percentile(list(range(1, 21)), p) for p in (50, 95)] == [10, 19]
    assert [percentile([3, 1, 2], p) for p in (50, 95)] == [2, 3]


def replies(first):
    chunks = [[0.01, 0], [first, 1.0], [0.9, 1.0]]
    return [span("tts", 0, 1, Track(thread=str(n)), chunks=chunks[: 3 * n]) for n in range(3)]


def test_streams_against_a_baseline():
    base, now = analyse(*replies(0.03)), analyse(*replies(0.05))
    [streams] = now.streams
    assert (streams.count, streams.empty, streams.metrics["ttfa_s"]["p50"]) == (2, 1, 0.05)
    slower = [change.name for change in compare(now, base).regressions]
    assert slower == [
        f"tts: {m} p{p}" for m in ("time to first audio", "playback start") for p in (50, 95)
    ]
    assert not compare(base, now).regressed


def test_a_comparison_matches_moved_phases_and_ignores_noise():
    base = analyse(span("a", 0, 50), span("tiny", 50, 50.1), span("b", 51, 60), span("old", 60, 70))
    now = analyse(span("new", 0, 62), span("a", 0, 61), span("tiny", 62, 62.5), span("b", 63, 68))
    statuses = {change.name: change.status for change in compare(now, base).phases}
    assert statuses == {"new": "new", "a": "slower", "tiny": "same", "b": "faster", "old": "gone"}
    assert not compare(now, base, tolerance=25).regressed


def test_a_run_that_died_early_is_not_a_fast_one():
    comparison = compare(analyse(span("load", 0, 1, open=True)), analyse(span("load", 0, 9)))
    assert (comparison.regressed, comparison.broken) == (True, "load never ended")


@given(st.lists(st.floats(0, 2), min_size=1))
def test_marks_take_no_time(times):
    [row] = analyse(*(Span("m", time, time, MAIN, {}) for time in times)).rows
    assert (row.seconds, row.self_seconds) == (0, 0)


def test_deep_nesting_is_flattened():
    timeline = analyse(*(span("f", n, 10_000 - n) for n in range(3000)))
    assert (max(r.depth for r in timeline.rows), sum(len(r.spans) for r in timeline.rows)) == (
        500,
        3000,
    )


TRACKS = [*ranks(2), Track(pid=10, rank=0, thread="t"), Track(pid=3, stage="s", parent_pid=10)]
TIMES = st.integers(0, 40)
SPANS = st.lists(
    st.builds(
        lambda name, a, b, track: span(name, min(a, b), max(a, b), track, wait=name == "d"),
        *(st.sampled_from("abcd"), TIMES, TIMES, st.sampled_from(TRACKS)),
    ),
    min_size=1,
    max_size=25,
)


@given(SPANS)
def test_every_span_and_every_second_is_counted_once(spans):
    timeline = analyse(*spans)
    assert sum(len(row.spans) for row in timeline.rows) == len(spans)
    critical = timeline.root.critical + sum(row.critical for row in timeline.rows)
    assert critical == approx(timeline.trace.seconds)
    assert all(0 <= row.self_seconds <= row.seconds + 1e-9 for row in timeline.rows)
    assert timeline.uncovered <= timeline.trace.seconds
    assert not compare(timeline, analyse(*spans)).regressed


@given(SPANS)
def test_lanes_hold_every_span_strictly_nested(spans):
    lanes = [lane for process in lay_out(spans) for lane in process.lanes]
    assert sorted(id(s) for lane in lanes for s in lane.spans) == sorted(map(id, spans))
    for lane in lanes:
        for at, one in enumerate(lane.spans):
            for other, depth in zip(lane.spans[at + 1 :], lane.depths[at + 1 :], strict=True):
                assert other.start >= one.end or (other.end <= one.end and depth > lane.depths[at])
