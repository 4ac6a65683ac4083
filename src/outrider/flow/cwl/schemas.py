"""Keeps CWL's own schemas ready to use: cwltool takes longer to derive them than most runs take."""

import json
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cwltool
from cwltool import process
from schema_salad.ref_resolver import Loader
from schema_salad.schema import (
    get_metaschema,
    make_avro,
    make_avro_schema,
    make_avro_schema_from_avro,
    make_valid_avro,
)

from outrider.flow.values import Object

_BASE_TYPES = {
    "SCHEMA_FILE": "https://w3id.org/cwl/cwl#File",
    "SCHEMA_DIR": "https://w3id.org/cwl/cwl#Directory",
    "SCHEMA_ANY": "https://w3id.org/cwl/salad#Any",
}


def prime(version: str) -> None:
    """Hand cwltool the schema of one CWL version, before it asks for it."""
    if process.SCHEMA_FILE is None:
        base = _cached("meta", _base_types)
        for name in _BASE_TYPES:
            setattr(process, name, base[name])
        # Without a vocabulary, these parse the whole metaschema to look up a few words.
        vars(process)["make_avro_schema"] = partial(
            make_avro_schema, metaschema_vocab=base["vocab"]
        )
        vars(process)["make_valid_avro"] = partial(make_valid_avro, vocab=base["vocab"])
    if version not in process.SCHEMA_CACHE:
        schema = _cached(version, _derive)
        loader = Loader(schema["context"])
        names = make_avro_schema_from_avro(schema["types"])
        process.SCHEMA_CACHE[version] = (loader, names, {}, loader)


def _base_types(_: str) -> Object:
    index = process.get_schema("v1.0")[3].idx
    types: Object = {name: index[identifier] for name, identifier in _BASE_TYPES.items()}
    return types | {"vocab": get_metaschema()[2].vocab}


def _derive(version: str) -> Object:
    loader, _, _, meta_loader = process.get_schema(version)
    document: Any = meta_loader.resolve_ref("https://w3id.org/cwl/CommonWorkflowLanguage.yml")[0]
    return {"context": loader.ctx, "types": make_avro(document, loader, meta_loader.vocab)}


def _cached(name: str, make: Any) -> Object:
    """Each installation of cwltool has its own files, so an upgrade never meets old ones."""
    installed = os.stat(cwltool.__file__)
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(home, "outrider", f"cwl-{name}-{installed.st_ino}-{installed.st_mtime_ns}.json")
    try:
        value: Object = json.loads(path.read_bytes())
    except (OSError, ValueError):
        text = json.dumps(make(name))
        with suppress(OSError):  # A torn file is no JSON, and is written again.
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_text(text)
        value = json.loads(text)
    return value
