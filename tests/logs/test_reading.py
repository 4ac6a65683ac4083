"""Bytes to lines: packing, encodings, windows and prefixes."""

import bz2
import gzip
import json
import lzma
from pathlib import Path

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from outrider.errors import OutriderError
from outrider.logs import sources, windows
from outrider.logs.prefixes import peel, rank_in
from outrider.logs.sources import blocks, logs_in, rank_of

TEXT = "step 1\nValueError: größe\n"


def text_of(log):
    return b"".join(w.data[w.start : w.end] for w in windows.windows(log))


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        zstandard.compress,
        lambda data: zstandard.compress(data[:5]) + zstandard.compress(data[5:]),
        lambda data: data.decode().encode("utf-8-sig"),
        lambda data: data.decode().encode("utf-16"),
        lambda data: data.replace(b"Value", b"\x1b[1;35mValue\x1b[0m\x1b]0;title\x07"),
        lambda data: data.rstrip(),
        lambda data: data.replace(b" ", "\xa0".encode()),
    ],
)
def test_packing_does_not_change_the_text(pack):
    assert text_of(("log", pack(TEXT.encode()))) == TEXT.encode()


def test_an_archive_that_is_still_being_written_is_read_as_far_as_it_goes():
    whole = b"".join(b"line %d\n" % number for number in range(50_000))
    read = b"".join(blocks(("log", gzip.compress(whole)[:-2000])))
    assert len(read) > len(whole) / 2
    assert whole.startswith(read)


@pytest.mark.parametrize("magic", [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"BZh", b"\xfd7zX"])
def test_a_damaged_archive_is_named(magic):
    with pytest.raises(OutriderError, match="log is damaged"):
        text_of(("log", magic + b"\xff" * 200))


def test_binary_is_refused_but_a_hole_of_nul_is_not():
    with pytest.raises(OutriderError, match="binary file"):
        text_of(("weights", bytes(range(256)) * 20))
    assert text_of(("log", b"\0" * 3000 + TEXT.encode())).endswith(TEXT.encode())


def test_a_growing_file_is_read_to_the_size_it_had(tmp_path):
    (log := tmp_path / "log").write_bytes(b"0123456789")
    pieces = []
    for piece in blocks(log, size=4):
        pieces.append(piece)
        with log.open("ab") as file:
            file.write(b"more")
    assert b"".join(pieces) == b"0123456789"


def test_windows_cover_a_large_log_once_and_keep_its_line_numbers():
    whole = b"".join(b"%d %s\n" % (n, b"x" * (n % 300)) for n in range(1, 50_000))
    seen = list(windows.windows(("log", whole)))
    assert len(seen) > 2
    assert b"".join(w.data[w.start : w.end] for w in seen) == whole
    for window in seen:
        assert whole.startswith(window.data, window.offset)
        for at in (window.end - 2, window.start):
            assert window.number(at) == int(window.text(*window.span(at)).split()[0])


@given(st.lists(st.text("ab ", max_size=4), min_size=1), st.sampled_from(["\n", "\r\n"]), st.data())
def test_walking_from_any_line_gives_its_neighbours(lines, end, data):
    (window,) = windows.windows(("log", "".join(line + end for line in lines).encode()))
    index = data.draw(st.integers(0, len(lines) - 1))
    at = sum(len(line + end) for line in lines[:index])
    assert [text for _, text in window.after(at, 999)] == lines[index + 1 :]
    assert [text for _, text in window.before(at, 999)] == lines[:index][::-1]


def test_a_json_record_stays_one_numbered_line():
    records = [
        {"log": "plain\n", "stream": "stderr"},
        {"ts": 1700000000, "level": "error", "msg": "two\nlines", "rank": 3},
        {"loss": 0.5},
    ]
    text = text_of(("log", "\n".join(map(json.dumps, records)).encode()))
    assert text == b'plain\n[rank3]: 2023-11-14T22:13:20Z ERROR two\rlines\n{"loss": 0.5}\n'


@pytest.mark.parametrize(
    ("prefix", "level", "rank"),
    [
        ("", "", None),
        (" 3: [rank11]: ", "", 11),
        ("12: ", "", 12),
        ("[1,5]<stderr>:", "", 5),
        ("gpu-07: ", "", None),
        ("(train pid=812, ip=10.0.0.2) ", "", None),
        ("(EngineCore pid=7) ERROR 08-01 23:37:28 [core.py:704] ", "E", None),
        ("ERROR 08-01 23:37:28 engine.py:70] ", "E", None),
        ("E0731 02:52:54.573418 140295433873152 runner.py:258] ", "E", None),
        ("2024-03-18 16:08:04.622982: W xla/support.cc:58] ", "W", None),
        ("2024-01-02T03:04:05.678Z [rank2]: ", "", 2),
        ("2024-01-02 03:04:05,678 - distributed.worker - WARNING - ", "W", None),
        ("19/04/06 14:31:50 INFO TaskSetManager: ", "I", None),
        ("CRITICAL:root:", "E", None),
        (" 45%|████▌     | 45/100 [00:09<00:11,  4.9it/s]", "", None),
        ("Reading: 909 examples [16:12, 13.40 examples/s][rank1]:", "", 1),
        (": ", "", None),
    ],
)
@pytest.mark.parametrize("message", ["ValueError: 3: bad", '  File "a.py", line 1, in f'])
def test_prefixes_are_peeled(prefix, level, rank, message):
    line = peel(prefix + message)
    assert (line.message.strip(), line.level) == (message.strip(), level)
    assert rank_in(prefix + message) == rank


def test_a_folder_gives_its_logs_and_no_code_or_weights(tmp_path):
    for name in ("slurm-1.out", "deep/rank-3.err.gz", "train.py", "notes.txt", ".git/x.log"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(TEXT)
    (tmp_path / "a.out").write_bytes(bytes(range(256)))
    found = [str(path.relative_to(tmp_path)) for path in logs_in(tmp_path)]
    assert found == ["slurm-1.out", "deep/rank-3.err.gz"]
    assert list(map(rank_of, found)) == [None, 3]


def test_a_folder_of_too_many_files_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILES", 2)
    for name in "abc":
        Path(tmp_path, name).touch()
    with pytest.raises(OutriderError, match="more than 2 files"):
        logs_in(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "RuntimeError: got [700, 20] but expected [700, 40]",
        "KeyError: 'a'  45%|####      | 45/100 [00:09<00:11,  4.9it/s]",
        "cv2.error: the image is empty",
    ],
)
def test_an_exception_is_never_taken_for_a_prefix(text):
    assert peel(text).message == text
