"""What a span costs, how fast many are analysed, and how smooth the page stays."""

import argparse
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import compare, measure, table

LOOP = """
import resource, time
{setup}
def work(count):
    for i in range(count):
        with {span}:
            pass
work(1000)
began = time.process_time()
work({count})
print((time.process_time() - began) / {count} * 1e6, resource.getrusage(0).ru_maxrss / 1024)
"""
OURS = "from outrider import phase"
VIZTRACER = """
from viztracer import VizTracer
tracer = VizTracer(verbose=0, log_sparse=True)
tracer.start()
"""
# The SDK at its cheapest: a batch processor whose exporter throws the spans away.
OPENTELEMETRY = """
from opentelemetry.sdk.trace import TracerProvider, export
class Drop(export.SpanExporter):
    def export(self, spans): return export.SpanExportResult.SUCCESS
provider = TracerProvider()
provider.add_span_processor(export.BatchSpanProcessor(Drop(), max_queue_size=1 << 20))
tracer = provider.get_tracer("benchmark")
"""
UNMAPPED = "; import outrider.worker.spanfile as f; f._IN_PLACE = ()"
SPANS = {
    "`outrider.phase`": (OURS, 'phase("step")'),
    "with a keyword that changes": (OURS, 'phase("step", i=i)'),
    "with asyncio imported": (OURS + "; import asyncio", 'phase("step")'),
    "on a file system that is not mapped": (OURS + UNMAPPED, 'phase("step")'),
    "outside a run": (OURS + '; import os; del os.environ["OUTRIDER_TRACE"]', 'phase("step")'),
    "VizTracer `log_event`": (VIZTRACER, 'tracer.log_event("step")'),
    "OpenTelemetry SDK": (OPENTELEMETRY, 'tracer.start_as_current_span("step")'),
}
TRAINING = """
import os, sys
from outrider import phase
for rank in range(8):
    os.environ.update(RANK=str(rank), OUTRIDER_TRACE_RUN="benchmark")
    if not os.fork():
        with phase("train"):
            for step in range(int(sys.argv[1]) // 40):
                with phase("step", step=step):
                    for name in ("load", "forward", "backward", "update"):
                        with phase(name):
                            pass
        os._exit(0)
for rank in range(8):
    os.wait()
"""
REQUESTS = """
import asyncio, sys
from outrider import phase
async def request():
    with phase("request"):
        for name in ("parse", "lookup", "reply"):
            with phase(name):
                await asyncio.sleep(0)
async def serve():
    with phase("serve"):
        for batch in range(int(sys.argv[1]) // 200):
            await asyncio.gather(*(request() for _ in range(50)))
asyncio.run(serve())
"""
# One step of zoom a frame, in and out again. Reading a pixel makes the browser finish drawing.
FRAMES = """async () => {
  const costs = [];
  for (let n = 0; n < 120; n++) {
    await new Promise(requestAnimationFrame);
    const began = performance.now();
    zoom(n < 60 ? 0.88 : 1 / 0.88);
    paint();
    byId("spans").getContext("2d").getImageData(0, 0, 1, 1);
    costs.push(performance.now() - began);
  }
  return costs.sort((a, b) => a - b);
}"""


def span_cost(scratch, rounds):
    absent = [name for name in ("viztracer", "opentelemetry") if not importlib.util.find_spec(name)]
    cases = {k: case for k, case in SPANS.items() if not any(name in case[0] for name in absent)}
    results = {name: [] for name in cases}
    for _ in range(rounds):
        for name, (setup, span) in cases.items():
            count = 20_000 if setup is OPENTELEMETRY else 200_000
            program = LOOP.format(setup=setup, span=span, count=count)
            env = os.environ | {"OUTRIDER_TRACE": str(scratch / "cost")}
            output = subprocess.check_output([sys.executable, "-c", program], env=env, cwd=scratch)
            results[name].append([float(word) for word in output.split()])
    medians = {name: sorted(runs)[len(runs) // 2] for name, runs in results.items()}
    ours = next(iter(medians.values()))[0]
    rows = [(k, f"{us:.2f}", f"{us / ours:.1f}x", f"{mb:.0f}") for k, (us, mb) in medians.items()]
    table("The cost of a span", ("span", "CPU µs", "against `phase`", "peak MB"), rows)
    for name in absent:
        print(f"\nSkipped: {name} is not installed.")


def recorded(scratch, program, count):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    measure(
        [sys.executable, "-c", program, count], env=os.environ | {"OUTRIDER_TRACE": str(folder)}
    )
    return folder


def analysis(scratch, count, rounds):
    training = recorded(scratch, TRAINING, count)
    inputs = {
        f"8 ranks, {count // 10:,} spans": recorded(scratch, TRAINING, count // 10),
        f"8 ranks, {count:,} spans": training,
        f"50 asyncio tasks at a time, {count:,} spans": recorded(scratch, REQUESTS, count),
    }
    for form, name in (("perfetto", "Chrome trace"), ("phases", "phase file")):
        inputs[f"{name}, {count:,} spans"] = path = scratch / f"{form}.json"
        with path.open("w") as file:
            measure(["outrider", "timeline", training, "--export", form], stdout=file)
    costs = compare({k: ["outrider", "timeline", path] for k, path in inputs.items()}, rounds)
    rows = [(k, f"{c.wall:.2f}", f"{c.cpu:.2f}", f"{c.megabytes:.0f}") for k, c in costs.items()]
    table("`outrider timeline`, start to exit", ("input", "wall s", "CPU s", "peak MB"), rows)


def page(scratch, count):
    if not (shutil.which("chromium") and importlib.util.find_spec("playwright")):
        print("\nSkipped the page: it needs chromium and playwright.")
        return
    from playwright.sync_api import sync_playwright

    rows = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, program in (("8 ranks", TRAINING), ("50 asyncio tasks at a time", REQUESTS)):
            file = scratch / "page.html"
            cost = measure(
                ["outrider", "timeline", recorded(scratch, program, count), "--html", file]
            )
            tab = browser.new_page(viewport={"width": 1280, "height": 900})
            tab.goto(file.as_uri())
            opened = tab.evaluate("performance.getEntriesByType('navigation')[0].domComplete")
            frames = tab.evaluate(FRAMES)
            sizes = (cost.cpu, cost.megabytes, file.stat().st_size / 1e6, opened)
            figures = (*sizes, statistics.median(frames), frames[len(frames) * 95 // 100])
            rows.append((name, *(f"{figure:.1f}" for figure in figures)))
    header = ("input", "CPU s to write", "peak MB", "file MB", "ms to open", "ms a frame", "p95")
    table(f"The page at {count:,} spans", header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round, on smaller inputs")
    quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory() as folder:
        span_cost(Path(folder), 1 if quick else 5)
        analysis(Path(folder), 100_000 if quick else 1_000_000, 1 if quick else 3)
        page(Path(folder), 10_000 if quick else 100_000)


if __name__ == "__main__":
    main()
