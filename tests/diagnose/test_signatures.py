"""Every signature's example, and a site's own files."""

import tomllib
from pathlib import Path

import pytest

import outrider.diagnose
from outrider.diagnose import library
from outrider.diagnose.text import explain_logs
from outrider.errors import OutriderError

FILES = sorted(Path(outrider.diagnose.__file__).with_name("signatures").glob("*.toml"))
SITE = """
[[signature]]
pattern = 'licence server (?P<host>\\S+) is down'
role = "error"
kind = "service"
summary = "no licence from {host}"
advice = "write to the help desk"
"""
LOG = [("job.log", b"solver: licence server lic1 is down: No route to host\n")]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_each_example_is_won_by_its_own_signature(file):
    lost = []
    for table in tomllib.loads(file.read_text())["signature"]:
        match = library.load().classify(table["example"])
        if match is None or match.signature.pattern != table["pattern"]:
            lost.append((table["example"], match and match.signature.pattern))
    assert lost == []


def test_each_specific_cause_has_words():
    causes = ("fatal", "stuck", "error", "echo", "slow")
    signatures = library.load().signatures.values()
    mute = [s for s in signatures if s.role in causes and not (s.weak or (s.summary and s.advice))]
    assert mute == []


@pytest.mark.parametrize("place", ["file", "folder", "config"])
def test_a_sites_signature_overrules_ours(tmp_path, monkeypatch, place):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    file = tmp_path / "outrider" / "signatures" / "site.toml"
    file.parent.mkdir(parents=True)
    file.write_bytes(SITE.replace("\n", "\r\n").encode("utf-8-sig"))
    if place == "config":
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    else:
        monkeypatch.setenv("OUTRIDER_SIGNATURES", str(file if place == "file" else file.parent))
    cause = explain_logs(LOG).cause
    assert (cause.kind, cause.summary) == ("service", "no licence from lic1")


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("[[signature]]", "[[signature", "is not TOML"),
        ("[[signature]]", "[signature]", "only"),
        ('"service"', '"licence"', "`kind` must be one of"),
        ('"error"', '"bad"', "`role` must be one of"),
        ("advice", "advise", "`advise` is not one of"),
        ("{host}", "{host.__class__}", "not a plain group"),
        ("is down", "is (down", "unterminated"),
        ("is down", "(?!up)", "is refused"),
        ("advice", "example = 'other'\nadvice", "does not match its example"),
    ],
)
def test_a_faulty_site_file_is_named(tmp_path, monkeypatch, old, new, complaint):
    (file := tmp_path / "site.toml").write_text(SITE.replace(old, new))
    monkeypatch.setenv("OUTRIDER_SIGNATURES", str(file))
    with pytest.raises(OutriderError, match=complaint) as refusal:
        explain_logs(LOG)
    assert "site.toml" in str(refusal.value)


def test_a_damaged_or_unwritable_cache_changes_nothing(tmp_path, monkeypatch, cli):
    (tmp_path / "job.log").write_bytes(LOG[0][1])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first = cli("explain", "job.log").stdout
    (saved,) = (tmp_path / "outrider").iterdir()
    saved.write_bytes(saved.read_bytes()[:-100])
    assert first.startswith("FAILED")
    assert cli("explain", "job.log").stdout == first
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "job.log"))
    assert cli("explain", "job.log").stdout == first
