"""A gang as one barrier stage of a Spark application.

It needs a classic session (not Spark Connect) without dynamic allocation, and Outrider in the
executors' Python. Spark runs no independent tasks for us, so this is not an `Engine`.
"""

import os
import pickle
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from itertools import chain
from typing import Any

from outrider.engines.base import Ended, Gang
from outrider.engines.child import Child
from outrider.engines.seat import Seat, SeatedGang
from outrider.errors import MissingExtra, OutriderError

try:
    from pyspark import TaskContext
    from pyspark.sql import DataFrame, SparkSession
except ModuleNotFoundError as error:
    raise MissingExtra("pyspark", "spark") from error

YOUNG_S = 20  # Executors of an application as young as this may still be on their way.
PROMISED_S = 120  # And as young as this, if its settings promise enough of them.
_COMPLAINT = re.compile(r"RuntimeError: seat (\d+) on (\S+): (.*)")


def connect(master: str | None, settings: Mapping[str, str]) -> SparkSession:
    """A session of our own. What is not given comes from spark-defaults.conf."""
    builder = SparkSession.builder.appName("outrider")
    quiet = {"spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}
    if master:
        builder = builder.master(master)
    try:
        session = builder.config(map={**quiet, **settings}).getOrCreate()
    except Exception as error:  # Py4J's, or PySpark's for a JVM that did not start.
        said = " ".join(line.strip() for line in str(error).splitlines()[:2])
        remedy = "Check the master given with --scheduler, and that Java is installed."
        raise OutriderError(f"Spark did not start ({said})", remedy) from error
    context: Any = session.sparkContext
    if context.master.startswith("local") and "PYSPARK_PYTHON" not in os.environ:
        context.pythonExec = sys.executable  # The `python3` on PATH may not have Outrider.
    return session


class SparkGang(SeatedGang):
    """`size` None takes every slot. Seat i is fed partition i of `data`."""

    engine = "Spark"

    def __init__(self, session: SparkSession, size: int | None, cargo: bytes = b"") -> None:
        super().__init__(_claim_slots(session, size), cargo)
        self.data: DataFrame | None = None
        self._context = session.sparkContext
        self.on_one_machine = str(self._context.master).startswith("local")
        self.way_back = self._context.getConf().get("spark.driver.host")
        self._group = f"outrider-{os.urandom(6).hex()}"
        self._thread: threading.Thread | None = None

    def place(self, module: str, env: Mapping[str, str]) -> list[Future[Ended]]:
        from pyspark import InheritableThread

        futures: list[Future[Ended]] = [Future() for _ in range(self.size)]
        seat = Seat(module, env, self.cargo)
        self._thread = InheritableThread(partial(self._run_stage, seat, futures), daemon=True)
        self._thread.start()
        return futures

    def release(self) -> None:
        while self._thread and self._thread.is_alive():  # The job may not have been submitted yet.
            self._context.cancelJobGroup(self._group)
            self._thread.join(0.5)

    def _run_stage(self, seat: Seat, futures: list[Future[Ended]]) -> None:
        try:
            self._context.setJobGroup(self._group, "Outrider", interruptOnCancel=True)
            for future, reply in zip(futures, self._collect(seat), strict=True):
                ended, results = pickle.loads(reply)
                self.results |= results
                future.set_result(ended)
        except Exception as error:  # Spark fails the whole stage, in any of a dozen classes.
            text = str(error)
            if match := _COMPLAINT.search(text):
                futures[int(match[1])].set_result(Ended(1, "exited", match[3], match[2]))
            for future in futures:
                if not future.done():
                    future.set_result(Ended(None, "node", text))

    def _collect(self, seat: Seat) -> list[bytes]:
        if self.data is None:
            seats = self._context.parallelize(range(self.size), self.size)
            return seats.barrier().mapPartitions(lambda _: [_sit(seat)]).collect()
        from pyspark.sql.pandas.types import to_arrow_schema

        sit = partial(_sit_fed, seat, to_arrow_schema(self.data.schema))
        return [row[0] for row in self.data.mapInArrow(sit, "reply binary", barrier=True).collect()]


def _sit(seat: Seat, batches: Iterable[Any] | None = None) -> bytes:
    context: Any = TaskContext.get()
    env = {Gang.index_variable: str(context.partitionId())}
    if gpus := context.resources().get("gpu"):
        # Spark's addresses count within the devices that the executor itself may see.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        devices = [visible.split(",")[int(a)] if visible else a for a in gpus.addresses]
        env["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
    scratch = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None
    ended, results = seat.take(env, lambda task: Child(task).run(), scratch, batches)
    if ended.status != 0:  # Only a failed task is heard of before the others end.
        raise RuntimeError(f"seat {context.partitionId()} on {ended.host}: {ended.detail}")
    return pickle.dumps((ended, results))


def _sit_fed(seat: Seat, schema: Any, batches: Iterable[Any]) -> Iterator[Any]:
    import pyarrow

    rest = iter(batches)
    first = next(rest, pyarrow.RecordBatch.from_pylist([], schema))
    yield pyarrow.record_batch({"reply": [_sit(seat, chain([first], rest))]})


def _claim_slots(session: SparkSession, wanted: int | None) -> int:
    """Left to itself, Spark retries a barrier stage that cannot fit for ten minutes."""
    if not isinstance(session, SparkSession) or "connect" in type(session).__module__:
        raise OutriderError(
            f"barrier mode needs a classic SparkSession, not {type(session).__module__}",
            "Make the session with .master(...) or spark-submit, not with .remote(...).",
        )
    context: Any = session.sparkContext
    if context.getConf().get("spark.dynamicAllocation.enabled", "").lower() == "true":
        raise OutriderError(
            "Spark has no barrier mode under dynamic allocation",
            "Set spark.dynamicAllocation.enabled=false, and spark.executor.instances.",
        )
    scala = context._jsc.sc()
    profile = scala.resourceProfileManager().defaultResourceProfile()
    promised = _promised_slots(context)
    needed = wanted or promised or 1
    patience = YOUNG_S if promised is None else PROMISED_S if promised >= needed else 0
    while (slots := int(scala.maxNumConcurrentTasks(profile))) < needed:
        if time.time() > context.startTime / 1000 + patience:
            if slots and not wanted:
                break
            raise OutriderError(
                f"{needed} workers must run at once, and Spark has {slots} task slots",
                "Ask for fewer workers, add executors, or lower spark.task.cpus.",
            )
        time.sleep(0.1)
    return wanted or slots


def _promised_slots(context: Any) -> int | None:
    """How many slots the application's settings ask for, where they say."""
    setting = context.getConf().get
    if match := re.match(r"local-cluster\[\s*(\d+)\s*,\s*(\d+)", context.master):
        cores = int(match[1]) * int(match[2])
    elif context.master.startswith("local"):
        cores = 0  # They are all there from the start.
    elif executors := setting("spark.executor.instances"):
        cores = int(executors) * int(setting("spark.executor.cores", "1"))
    elif setting("spark.cores.max"):
        cores = int(setting("spark.cores.max"))
    else:
        return None
    return int(cores / float(setting("spark.task.cpus", "1")))
