"""Loads the signatures, ours and a site's, and keeps them compiled in the user's cache."""

import marshal
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import hyperscan

from outrider.diagnose.signature import Match, Signature, best, read_signatures
from outrider.errors import OutriderError
from outrider.logs import blocks, steps, tracebacks
from outrider.logs.scanner import Scanner, compile_patterns

# The shapes that code reads come first in the scanner, then the signatures.
SHAPES = [tracebacks.HEADER, tracebacks.NAMED, *blocks.OPENINGS, *steps.MARKS]
HEADER, NAMED, FIRST_BLOCK = range(3)
FIRST_STEP = FIRST_BLOCK + len(blocks.OPENINGS)
_BUILT_IN = Path(__file__).with_name("signatures")
_CACHES_KEPT = 8


class Library:
    def __init__(self, tables: list[dict[str, Any]], specific: bytes, weak: bytes) -> None:
        self.signatures = {
            number: Signature(number, **table) for number, table in enumerate(tables, len(SHAPES))
        }
        self.work = [n for n, signature in self.signatures.items() if signature.role == "work"]
        self.unreported = {
            number
            for number, signature in self.signatures.items()
            if signature.role in ("noise", "teardown") and not signature.summary
        }
        """The signatures whose lines matter only for what stands near them."""
        self.specific = Scanner(specific)
        self.weak = Scanner(weak)
        """The catch-alls. They match so often that they are run only where it matters."""

    def confirm(self, numbers: Iterable[int], text: str) -> list[Match]:
        """The matches in `text`, with their groups, of signatures that a scanner reported."""
        signatures = (self.signatures[number] for number in numbers if number >= len(SHAPES))
        return [match for signature in signatures if (match := signature.match(text))]

    def classify(self, text: str) -> Match | None:
        """The signature that best explains one line."""
        data = text.encode(errors="replace") + b"\n"
        return best(self.confirm([*self.specific.scan(data), *self.weak.scan(data)], text))


def load() -> Library:
    files = [*_site_files(), *sorted(_BUILT_IN.glob("*.toml"), key=lambda f: f.stem == "generic")]
    return _load(tuple((str(f), (s := f.stat()).st_mtime_ns, s.st_size) for f in files))


def _site_files() -> Iterator[Path]:
    for name in filter(None, os.environ.get("OUTRIDER_SIGNATURES", "").split(os.pathsep)):
        if not (path := Path(name).absolute()).exists():
            raise OutriderError(
                f"OUTRIDER_SIGNATURES names {name}, which does not exist",
                "Name signature files, or folders of them.",
            )
        yield from sorted(path.glob("*.toml")) if path.is_dir() else [path]
    yield from sorted((_user_folder("XDG_CONFIG_HOME", ".config") / "signatures").glob("*.toml"))


def _user_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{default}"), "outrider")


@cache
def _load(files: tuple[tuple[str, int, int], ...]) -> Library:
    key = repr((sorted(files), SHAPES, Signature.__match_args__))
    saved = _user_folder("XDG_CACHE_HOME", ".cache") / f"signatures-{zlib.crc32(key.encode()):08x}"
    with suppress(OSError, ValueError, EOFError, TypeError, hyperscan.error):
        saved_key, *parts = marshal.loads(saved.read_bytes())
        if saved_key == key:
            return Library(*parts)
    paths = [Path(name) for name, _, _ in files]
    tables = [t | {"local": p.parent != _BUILT_IN} for p in paths for t in read_signatures(p)]
    specific, weak = _compile(tables)
    with suppress(OSError):  # Without a cache we are only slower.
        _save(saved, marshal.dumps((key, tables, specific, weak)))
    return Library(tables, specific, weak)


def _compile(tables: list[dict[str, Any]]) -> tuple[bytes, bytes]:
    numbered = dict(enumerate(tables, len(SHAPES)))
    weak = {n: t["pattern"] for n, t in numbered.items() if t.get("weak")}
    specific = {n: t["pattern"] for n, t in numbered.items() if n not in weak}
    try:
        return compile_patterns(dict(enumerate(SHAPES)) | specific), compile_patterns(weak)
    except ValueError:
        for table in tables:
            try:
                compile_patterns({0: table["pattern"]})
            except ValueError as error:
                raise OutriderError(
                    f"{table['file']}: the pattern {table['pattern']!r} is refused:"
                    f" {re.sub(r'[.]$', '', str(error))}",
                    "Write it without look-around or back-references, around some fixed words.",
                ) from error
        raise


def _save(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
    draft.write_bytes(content)
    draft.replace(path)
    for old in sorted(path.parent.glob("signatures-*"), key=os.path.getmtime)[:-_CACHES_KEPT]:
        old.unlink()
