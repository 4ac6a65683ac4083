"""Notes what happens to each job, in the run's record and for its verdict."""

import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from outrider.diagnose.verdict import Finding, Verdict
from outrider.engines.base import Ended
from outrider.flow import failures
from outrider.flow.history import JOBS
from outrider.flow.place import Place, some
from outrider.flow.progress import Count
from outrider.flow.reuse.keys import Key
from outrider.logs.sources import Log
from outrider.record.duration import duration
from outrider.record.reader import SILENT_AFTER_S, output_name
from outrider.record.writer import Recorder
from outrider.report.text import clean

KEPT_LOG = 64 << 20  # Of a longer log, the end is kept.


class Journal:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.counts: dict[str, Count] = {}
        self._failures: list[tuple[Place, Finding]] = []
        self._retries: list[tuple[Place, Finding]] = []
        self._not_kept: list[tuple[Place, str]] = []
        self._kept: list[float] = []
        self._epoch = time.time() - time.monotonic()
        self._retried: dict[Place, float] = {}
        self._has_logs = False
        self._shown = time.monotonic()

    def warn(self, texts: list[str]) -> None:
        """Say at once, and whatever the run's options, what the user would not expect."""
        for text in texts:
            self.recorder.event("note", text=text)
            with suppress(OSError):
                print(f"outrider: {clean(text)}", file=sys.stderr)

    def show_life(self) -> None:
        """Keep the record growing through long jobs: by that, other hosts see that we are live."""
        if time.monotonic() - self._shown > SILENT_AFTER_S / 3:
            self._shown = time.monotonic()
            self.recorder.event("alive")

    def expect(self, place: Place, jobs: int) -> None:
        self.counts.setdefault(place.step, Count()).total += jobs

    def evaluated(self, place: Place, began: float) -> None:
        self.counts[place.step].done += 1
        self.recorder.span(place.step, began, time.time(), group=place.step, item=_item(place))

    def reused(self, place: Place, key: Key, seconds: float) -> None:
        self.counts[place.step].reused += 1
        self._kept.append(seconds)
        self._job(place, reused=True, parts=_brief(key))

    def missed(self, place: Place, key: Key | None, reason: str) -> None:
        self._job(place, reused=False, parts=_brief(key), reason=reason)

    def ran(self, place: Place, attempt: int, ended: Ended) -> None:
        now = time.time()
        queued = self._retried.pop(place, place.ready + self._epoch)
        start, end = max(ended.started or now, queued), ended.ended or now
        job = {"group": place.step, "item": _item(place)}
        self.recorder.span("queued", queued, start, wait=True, **job)
        name = f"{place.step} (retry {attempt})" if attempt else place.step
        self.recorder.span(name, start, max(start, end), host=ended.host, **job)

    def done(self, place: Place, kept_seconds: float | None) -> None:
        self.counts[place.step].done += 1
        if kept_seconds is not None:
            self._kept.append(kept_seconds)

    def not_kept(self, place: Place, reason: str) -> None:
        self._not_kept.append((place, reason))
        self._job(place, lost=reason)

    def retrying(self, place: Place, finding: Finding) -> None:
        self._retries.append((place, finding))
        self._retried[place] = time.time()

    def failed(self, place: Place, finding: Finding) -> None:
        self._failures.append((place, finding))
        self._job(place, lost="it failed")
        if (count := self.counts.get(place.step)) and count.ended < count.total:
            count.failed += 1

    @contextmanager
    def blaming(self, place: Place, logs: Sequence[Log] = ()) -> Iterator[None]:
        """Whatever goes wrong here fails `place` alone: the rest of the workflow goes on."""
        try:
            yield
        except failures.Failed:
            raise
        except Exception as error:
            self.failed(place, failures.of_error(error, logs))
            raise failures.Failed({}) from error

    def save_logs(self, place: Place, attempt: int, out: str | None, err: str | None) -> list[Log]:
        """Move what a job wrote into the run folder. Return it, standard error first."""
        logs: list[Log] = []
        for stream, path in (("err", err), ("out", out)):
            if path and (data := _take_end(path)):
                name = output_name(attempt, place.file_name, stream)
                saved = self.recorder.append(name, data) is not None
                logs.append(self.recorder.path / name if saved else (name, data))
                self._has_logs = True
        return logs

    def verdict(self, ending: Finding | None) -> Verdict:
        """`ending` is what stopped the run itself, if anything did."""
        findings = failures.fold(self._failures, "also-failed")
        findings += [ending] if ending else []
        for position, finding in enumerate(findings):
            finding.role = "also-failed" if position else "cause"
        cause = findings[0] if findings else None
        lost = {place for place, _ in self._failures}
        for survived in failures.fold([r for r in self._retries if r[0] not in lost], "survived"):
            survived.summary += "; retried"
            findings.append(survived)
        notes = [self._tally(bool(cause))]
        if tried := sum(place in lost for place, _ in self._retries):
            notes.append(f"{some(tried, 'retry', 'retries')} did not help.")
        if self._not_kept:
            place, reason = self._not_kept[0]
            notes.append(f"Not kept: {some(len(self._not_kept))} ({place}: {reason}).")
        if self._has_logs:
            notes.append(f"The jobs' output is in {self.recorder.path}")
        seconds = time.time() - self.recorder.started
        return Verdict("failed" if cause else "succeeded", cause, findings, seconds, notes)

    def _tally(self, failed: bool) -> str:
        done, reused, lost = (
            sum(getattr(count, field) for count in self.counts.values())
            for field in ("done", "reused", "failed")
        )
        tally = f"{some(done)} ran, {reused:,} reused" + (f", {lost:,} failed." if lost else ".")
        if not failed:
            return tally
        if not self._kept:
            return f"{tally} No finished work is kept."
        work = duration(sum(self._kept))
        return f"{tally} A rerun keeps {some(len(self._kept), 'finished job')} ({work} of work)."

    def _job(self, place: Place, **fields: object) -> None:
        line = json.dumps({"step": place.step, "index": place.at, "label": place.label} | fields)
        self.recorder.append(JOBS, line.encode() + b"\n")


def _item(place: Place) -> str:
    return place.item or place.step


def _brief(key: Key | None) -> dict[str, str]:
    return {name: digest[-8:] for name, digest in key.parts.items()} if key else {}


def _take_end(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if not (size := file.seek(0, os.SEEK_END)):
                return b""
            file.seek(max(size - KEPT_LOG, 0))
            data = file.read()
        os.unlink(path)
    except OSError:
        return b""
    return data
