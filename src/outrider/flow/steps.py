"""Runs each step as soon as its inputs exist. A failure stops only what depends on it."""

import asyncio
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

from cwltool.builder import content_limit_respected_read
from cwltool.context import RuntimeContext
from cwltool.errors import WorkflowException
from cwltool.utils import WorkflowStateItem, get_listing
from cwltool.workflow_job import object_from_state

from outrider.flow.cwl.commands import Files
from outrider.flow.cwl.documents import steps_of
from outrider.flow.cwl.javascript import evaluate
from outrider.flow.cwl.shortcuts import normalize
from outrider.flow.failures import Failed
from outrider.flow.jobs import Jobs
from outrider.flow.journal import Journal
from outrider.flow.place import Place
from outrider.flow.values import Object, as_list, entries, is_entry, located, plain, short
from outrider.record.masking import mask

MOST_ITEMS = 1_000_000


class Steps:
    def __init__(self, jobs: Jobs, journal: Journal, context: RuntimeContext) -> None:
        self._jobs = jobs
        self._journal = journal
        self._context = context

    async def run(self, process: Any, inputs: Object) -> Object:
        """The outputs, as far as they could be made. Failures go to the journal."""
        place = Place(ready=time.monotonic())
        if process.tool["class"] != "Workflow":
            place = place.enter(short(process.tool["id"]).removesuffix(".cwl"), place.ready)
            self._journal.expect(place, 1)
        try:
            with self._journal.blaming(place):
                return await self._process(process, inputs, place)
        except Failed as failure:
            return failure.outputs

    async def _process(self, process: Any, inputs: Object, place: Place) -> Object:
        if process.tool["class"] == "CommandLineTool":
            outputs = await self._jobs.run(process, inputs, place)
        elif process.tool["class"] == "Workflow":
            outputs = await self._workflow(process, inputs, place)
        else:
            began = time.time()
            builder = process._init_job(inputs, self._context)
            normalize(builder.job)
            outputs = builder.do_eval(process.tool["expression"])
            if not isinstance(outputs, dict):
                raise WorkflowException(f"the expression gave {outputs!r:.80}, not an object")
            normalize(outputs)
            self._require(process, outputs)
            self._journal.evaluated(place, began)
        return outputs

    def _require(self, process: Any, outputs: Object) -> None:
        for parameter in process.tool["outputs"]:
            name = short(parameter["id"])
            if name not in outputs and "null" not in as_list(parameter["type"]):
                raise WorkflowException(f"the expression gave no output `{name}`")

    async def _workflow(self, workflow: Any, inputs: Object, place: Place) -> Object:
        if place.step:
            inputs = workflow._init_job(inputs, self._context).job
        steps = steps_of(workflow)
        makers = {output["id"]: step.id for step in steps for output in step.tool["outputs"]}
        state: dict[str, WorkflowStateItem | None] = dict.fromkeys(makers)
        for parameter in workflow.tool["inputs"]:
            value = inputs.get(short(parameter["id"]))
            state[parameter["id"]] = WorkflowStateItem(parameter, value, "success")

        async def run(step: Any) -> bool:
            sources = (s for link in step.tool["inputs"] for s in as_list(link.get("source")))
            for source in sources:
                if source in makers and not await tasks[makers[source]]:
                    return False
            here = place.enter(short(step.id), time.monotonic())
            try:
                with self._journal.blaming(here):
                    given = object_from_state(state, step.tool["inputs"], True, True, "source")
                    outputs = await self._step(workflow, step, located(plain(given)), here)
            except Failed:
                return False
            for output in step.tool["outputs"]:
                value = outputs[short(output["id"])]
                state[output["id"]] = WorkflowStateItem(output, value, "success")
            return True

        tasks = {step.id: asyncio.create_task(run(step)) for step in steps}
        complete = all(await asyncio.gather(*tasks.values()))
        links = [
            link
            for link in workflow.tool["outputs"]
            if all(state.get(source) for source in as_list(link.get("outputSource")))
        ]
        outputs: Object = {short(link["id"]): None for link in workflow.tool["outputs"]}
        outputs |= object_from_state(state, links, True, True, "outputSource", True) or {}
        if not complete:
            raise Failed(outputs)
        return outputs

    async def _step(self, workflow: Any, step: Any, given: Object, place: Place) -> Object:
        names = [short(output["id"]) for output in step.tool["outputs"]]
        scattered = [short(name) for name in as_list(step.tool.get("scatter"))]
        shape, items = _scatter(given, scattered, step.tool.get("scatterMethod"))
        count = math.prod(shape)
        if count > MOST_ITEMS:
            raise WorkflowException(f"the scatter has {count:,} items; the limit is {MOST_ITEMS:,}")
        is_tool = step.embedded_tool.tool["class"] != "Workflow"
        if is_tool:
            self._journal.expect(place, count)
        results: dict[int, Object] = {}
        links = [(short(link["id"]), plain(link)) for link in step.tool["inputs"]]

        async def work(queue: Iterator[tuple[int, tuple[Any, ...]]]) -> None:
            for number, values in queue:
                here = place.scattered(number + 1, _label(values)) if scattered else place
                try:
                    with self._journal.blaming(here):
                        item = given | dict(zip(scattered, values, strict=True))
                        inputs = self._inputs(workflow, step, links, item)
                        if inputs is not None:
                            results[number] = await self._process(step.embedded_tool, inputs, here)
                        else:
                            results[number] = {}
                            if is_tool:
                                self._journal.expect(place, -1)
                except Failed:
                    pass
                await asyncio.sleep(0)  # Reused jobs never wait, and others need their turn.

        queue = enumerate(items)
        await asyncio.gather(*(work(queue) for _ in range(min(count, self._jobs.window))))
        if len(results) < count:
            raise Failed({})
        return {n: _nest((results[i].get(n) for i in range(count)), shape) for n in names}

    def _inputs(
        self, workflow: Any, step: Any, links: list[tuple[str, Object]], item: Object
    ) -> Object | None:
        """Apply a step's `loadContents`, `valueFrom` and `when`. None: it is skipped."""
        files, timeout = Files(""), self._context.eval_timeout
        for name, link in links:
            for file in entries(item[name], nested=False) if link.get("loadContents") else ():
                if file.get("contents") is None:
                    with files.open(file["location"], "rb") as opened:
                        file["contents"] = content_limit_respected_read(opened)
        inputs = dict(item)
        for name, link in links:
            if "valueFrom" in link:
                get_listing(files, item[name])
                inputs[name] = evaluate(
                    link["valueFrom"],
                    item,
                    workflow.requirements,
                    timeout=timeout,
                    context=item[name],
                )
        when = evaluate(step.tool.get("when", True), inputs, workflow.requirements, timeout=timeout)
        if not isinstance(when, bool):
            raise WorkflowException(f"`when` gave {when!r:.80}, not true or false")
        wanted = {name: inputs[name] for name, link in links if not link.get("not_connected")}
        return wanted if when else None


def _scatter(
    given: Object, names: list[str], method: str | None
) -> tuple[list[int], Iterator[tuple[Any, ...]]]:
    """The shape of a step's outputs, and the scattered values of each job."""
    for name in names:
        if not isinstance(given[name], list):
            raise WorkflowException(
                f"`{name}` is scattered, but is {given[name]!r:.80}, not a list"
            )
    lists = [given[name] for name in names]
    lengths = [len(values) for values in lists]
    if method == "flat_crossproduct":
        return [math.prod(lengths)], itertools.product(*lists)
    if method == "nested_crossproduct" or len(names) < 2:
        return lengths, itertools.product(*lists)
    if len(set(lengths)) > 1:
        counts = ", ".join(f"`{name}` has {len(given[name])}" for name in names)
        raise WorkflowException(f"a dotproduct needs lists of one length, but {counts}")
    return lengths[:1], zip(*lists, strict=True)


def _nest(values: Iterator[Any], shape: list[int]) -> Any:
    return [_nest(values, shape[1:]) for _ in range(shape[0])] if shape else next(values)


def _label(values: tuple[Any, ...]) -> str:
    words = [value.get("basename", "") if is_entry(value) else value for value in values]
    return mask(", ".join(str(w)[:60] for w in words if not isinstance(w, dict | list)))
