"""Exports a workflow's run as a Workflow Run RO-Crate (https://w3id.org/ro/wfrun/workflow/0.5)."""

import hashlib
import io
import json
import os
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rocrate.model import ContextEntity
from rocrate.rocrate import ROCrate

from outrider.errors import OutriderError
from outrider.flow.history import description
from outrider.flow.values import Object, as_list, is_entry, path_of, uri
from outrider.record.reader import Run

_PROFILES = {
    "https://w3id.org/ro/wfrun/process/0.5": "Process Run Crate",
    "https://w3id.org/ro/wfrun/workflow/0.5": "Workflow Run Crate",
    "https://w3id.org/workflowhub/workflow-ro-crate/1.0": "Workflow RO-Crate",
}
_TYPES = {
    "File": "File",
    "Directory": "Dataset",
    "string": "Text",
    "enum": "Text",
    "boolean": "Boolean",
    "int": "Integer",
    "long": "Integer",
    "float": "Float",
    "double": "Float",
    "record": "PropertyValue",
}


def export(run: Run, target: Path, data: bool, licence: str) -> list[str]:
    """Write a folder or a `.zip`. Return the files left out because they changed since the run."""
    flow = description(run)
    if not run.end or "documents" not in flow:
        raise OutriderError(f"the run {run.path} has not ended", "Export one that has.")
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise OutriderError(f"{target} exists", "Choose a new name with --output.")
    builder = _Builder(run, flow, data)
    crate = builder.build(licence)
    (crate.write_zip if target.suffix == ".zip" else crate.write)(target)
    return builder.changed


class _Builder:
    def __init__(self, run: Run, flow: Object, data: bool) -> None:
        self._run, self._flow, self._data = run, flow, data
        self._crate = ROCrate(version="1.1")
        self._files: dict[tuple[str, str], Any] = {}
        self._names: set[str] = set()
        self.changed: list[str] = []

    def build(self, licence: str) -> Any:
        crate, run, end = self._crate, self._run, self._run.end or {}
        workflow = self._workflow()
        crate.name = f"Run {run.header['id']} of {workflow['name']}"
        crate.description = " ".join(as_list(self._flow["doc"])) or crate.name
        crate.license = licence
        crate.root_dataset["conformsTo"] = [
            self._add("CreativeWork", address, name=name, version=address.rpartition("/")[2])
            for address, name in _PROFILES.items()
        ]
        causes = [event["finding"] for event in run.of_type("finding") if end["status"]]
        outcome = "Failed" if end["status"] else "Completed"
        action = self._add(
            "CreateAction",
            f"#{run.header['id']}",
            name=crate.name,
            description=f"{' '.join(run.header['command'])} "
            f"(Outrider {run.header['versions']['outrider']})",
            startTime=_iso(run.header["started"]),
            endTime=_iso(end["t"]),
            actionStatus=f"http://schema.org/{outcome}ActionStatus",
        )
        if causes:
            action["error"] = causes[0]["summary"]
        action["instrument"] = workflow
        for side, role, moment in (
            ("input", "object", run.header["started"]),
            ("output", "result", end["t"]),
        ):
            parameters, examples = [], {}
            for name, kind in self._flow["parameters"][f"{side}s"].items():
                parameter = self._add("FormalParameter", f"#{side}/{quote(name)}", name=name)
                parameter.properties().update(_type(kind))
                parameters.append(parameter)
                value = (self._flow.get(f"{side}s") or {}).get(name)
                for example in self._examples(name, value, f"{side}s", moment):
                    example.append_to("exampleOfWork", parameter, compact=True)
                    examples[example.id] = example
            workflow[side], action[role] = parameters, list(examples.values())
        crate.root_dataset["mentions"] = [action]
        return crate

    def _workflow(self) -> Any:
        """The documents as the run read them, laid out as they were, with the files they name."""
        flow, crate = self._flow, self._crate
        main = flow["workflow"].partition("#")[0]
        places = {url: path_of({"location": url}) for url in flow["documents"]}
        local = [*filter(None, places.values()), *flow["own_files"]]
        root = os.path.commonpath([os.path.dirname(path) for path in local] or ["/"])

        def inside(path: str) -> str:
            return f"workflow/{os.path.relpath(path, root)}"

        main = main if main in places else next(iter(places))
        for url, path in places.items():
            source = io.BytesIO(flow["documents"][url].encode())
            name = inside(path or f"{root}/{quote(url, safe='')}")
            if url == main:
                version = flow["version"].removeprefix("v")
                workflow = crate.add_workflow(source, name, main=True, lang_version=version)
                workflow["name"] = flow["label"] or os.path.basename(name)
            else:
                crate.add_file(source, name)
        for path in flow["own_files"] if self._data else ():
            if _unchanged({}, path, self._run.header["started"]):
                (crate.add_dataset if os.path.isdir(path) else crate.add_file)(path, inside(path))
            elif os.path.exists(path):
                self.changed.append(path)
        for git in self._run.of_type("git"):
            workflow["version"] = git["commit"] + "-dirty" * bool(git["dirty_count"])
            if git["remote"]:
                workflow["codeRepository"] = git["remote"]
        return workflow

    def _examples(self, name: str, value: Any, folder: str, moment: float) -> list[Any]:
        if value is None:
            return []
        items = as_list(value)
        if items and all(is_entry(item) for item in items):
            return [self._entry(item, folder, moment) for item in items]
        nested = [item for item in items if isinstance(item, dict | list)]
        example = self._add("PropertyValue", f"#{uuid.uuid4()}", name=name)
        if isinstance(value, dict):
            parts = [(f"{name}/{field}", child) for field, child in value.items()]
        else:
            parts = [(f"{name}/{number}", child) for number, child in enumerate(items)]
        if nested:
            example["value"] = [e for n, v in parts for e in self._examples(n, v, folder, moment)]
        else:
            example["value"] = value if isinstance(value, str) else json.dumps(value)
        return [example]

    def _entry(self, entry: Object, folder: str, moment: float) -> Any:
        if secondary := entry.get("secondaryFiles"):
            members: list[Object] = [entry | {"secondaryFiles": []}, *secondary]
            collection = self._add("Collection", f"#{uuid.uuid4()}")
            collection["hasPart"] = parts = [self._entry(e, folder, moment) for e in members]
            collection["mainEntity"] = parts[0]
            return collection
        if (identity := (folder, entry["location"])) not in self._files:
            self._files[identity] = self._file(entry, folder, moment)
        return self._files[identity]

    def _file(self, entry: Object, folder: str, moment: float) -> Any:
        crate, path, is_file = self._crate, path_of(entry), entry["class"] == "File"
        add = crate.add_file if is_file else crate.add_dataset
        name = f"{folder}/{entry['basename']}"
        if name in self._names:
            name = f"{folder}/{len(self._names)}/{entry['basename']}"
        self._names.add(name)
        facts = {"alternateName": entry["basename"]}
        for ours, theirs in (("size", "contentSize"), ("format", "encodingFormat")):
            if ours in entry:
                facts[theirs] = str(entry[ours])
        if path is None:
            literal = io.BytesIO(entry["contents"].encode()) if is_file else None
            added = add(literal, name, properties=facts)
            for child in entry.get("listing", []):
                added.append_to("hasPart", self._entry(child, name, moment))
            return added
        if self._data and _unchanged(entry, path, moment):
            return add(path, name, properties=facts)
        if self._data:
            self.changed.append(path)
        return add(uri(path), properties=facts)

    def _add(self, kind: str, identifier: str, **properties: object) -> Any:
        return self._crate.add(ContextEntity(self._crate, identifier, {"@type": kind} | properties))


def _type(kind: Any) -> Object:
    """A CWL type in schema.org's words."""
    choices = [choice for choice in as_list(kind) if choice != "null"] or ["Any"]
    facts: Object = {"valueRequired": str("null" not in as_list(kind))}
    first = choices[0]
    if isinstance(first, dict) and first["type"] == "array":
        return _type(first["items"]) | facts | {"multipleValues": "True"}
    name = first["type"] if isinstance(first, dict) else first
    return facts | {"additionalType": _TYPES.get(name, "DataType")}


def _unchanged(entry: Object, path: str, moment: float) -> bool:
    try:
        if "checksum" in entry:
            with open(path, "rb") as file:
                return bool(entry["checksum"][5:] == hashlib.file_digest(file, "sha1").hexdigest())
        below = (f"{top}/{name}" for top, dirs, files in os.walk(path) for name in dirs + files)
        return all(os.stat(each).st_ctime <= moment for each in (path, *below))
    except OSError:
        return False


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
