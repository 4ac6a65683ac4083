"""Rewrites fixtures/ by really breaking real frameworks.

It needs the development environment, Java, tcsh and gcc. Run it in namespaces of its own, so that
the frameworks reach nothing outside and log no real host name:

    unshare -n -u sh -c 'ip link set lo up; hostname localhost; python make_fixtures.py [NAME...]'
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

TORCH = """
import datetime, os, signal, time, torch, torch.distributed as dist
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=20))
rank = dist.get_rank()
try:
    for step in range(6):
        if step == 4 and rank == 1:
            %s
        dist.all_reduce(torch.ones(4))
        print(f"step {step} loss={1 / (step + 1):.3f}", flush=True)
finally:
    dist.destroy_process_group()
"""
TORCHRUN = "torchrun --nproc-per-node 3 --master-addr 127.0.0.1 --monitor-interval 2 job.py"
LOADER = """
import torch
class Images(torch.utils.data.Dataset):
    def __len__(self): return 8
    def __getitem__(self, index): return len(open(f"images/{index}.png").read())
list(torch.utils.data.DataLoader(Images(), num_workers=1))
"""
DASK = """
import os, pathlib
from distributed import Client
def work(item):
    %s
    return item
if __name__ == "__main__":
    with Client(n_workers=2, host="127.0.0.1", dashboard_address=None) as client:
        print(client.gather(client.map(work, range(4), retries=%d)))
    print("Simulation finished.")
"""
SPARK = """
from pyspark import TaskContext
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[2,2]").config("spark.ui.enabled", "false").getOrCreate()
spark.sparkContext.setLogLevel("INFO")
def parse(item):
    if item == 1 and TaskContext.get().attemptNumber() < %d:
        return int("twelve")
    return item
%s
spark.stop()
"""
COUNT = "spark.sparkContext.parallelize(range(6), 6).map(parse).count()"
CWL = """
cwlVersion: v1.2
class: Workflow
requirements: {ScatterFeatureRequirement: {}}
inputs: {names: {type: "string[]", default: [%s]}}
outputs: []
steps:
  count:
    scatter: name
    in: {name: names}
    out: []
    run:
      class: CommandLineTool
      baseCommand: [wc, -c]
      inputs: {name: {type: string, inputBinding: {}}}
      outputs: []
"""
LINK = """
echo 'int f(){return 0;}' | gcc -shared -x c - -o libsolver.so
echo 'int f(); int main(){return f();}' | gcc -x c - -o solve -L. -lsolver
printf 'echo starting\\n./solve\\nend\\n' > job.csh; tcsh -f job.csh
"""
JAVA = """
public class Job {
  public static void main(String[] arguments) {
    try { Integer.parseInt("twelve"); }
    catch (Exception e) { throw new IllegalStateException("no start", new RuntimeException(e)); }
  }
}
"""
TENSORFLOW = """
import tensorflow as tf
@tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
def step(items): return tf.gather(tf.ones(3), items)
step([7])
"""
CXX = "#include <vector>\nint main() { return std::vector<int>(2).at(5); }\n"
PYTHON, CWLTOOL = "python job.py", "cwltool --no-container --timestamps job.cwl"

JOBS = {
    "torchrun-raises": (TORCHRUN, "job.py", TORCH % "torch.ones(2, 3) @ torch.ones(2, 3)"),
    "torchrun-killed": (TORCHRUN, "job.py", TORCH % "os.kill(os.getpid(), signal.SIGKILL)"),
    "torchrun-segfault": (TORCHRUN, "job.py", TORCH % "import ctypes; ctypes.string_at(0)"),
    "torchrun-sleeps": (TORCHRUN, "job.py", TORCH % "time.sleep(600)"),
    "torchrun-healthy": (TORCHRUN, "job.py", TORCH % "pass"),
    "dataloader": (PYTHON, "job.py", LOADER),
    "tensorflow-graph": (PYTHON, "job.py", TENSORFLOW),
    "dask-raises": (PYTHON, "job.py", DASK % ("1 / (item - 2)", 0)),
    "dask-worker-dies": (PYTHON, "job.py", DASK % ("item == 2 and os._exit(1)", 0)),
    "dask-retried": (
        PYTHON,
        "job.py",
        DASK % ("if not os.path.exists('ok'): pathlib.Path('ok').touch(); raise OSError(5)", 2),
    ),
    "spark-raises": (PYTHON, "job.py", SPARK % (9, COUNT)),
    "spark-retried": (PYTHON, "job.py", SPARK % (1, COUNT)),
    "spark-java": (PYTHON, "job.py", SPARK % (0, "spark._jvm.java.util.UUID.fromString('x')")),
    "spark-no-input": (PYTHON, "job.py", SPARK % (0, "spark.sparkContext.textFile('in').count()")),
    "cwltool-fails": (CWLTOOL, "job.cwl", CWL % "/dev/null, /data/absent.txt"),
    "cwltool-healthy": (CWLTOOL, "job.cwl", CWL % "/dev/null, /dev/null, /dev/null"),
    "csh-library": ("sh job.sh", "job.sh", LINK),
    "java-chain": ("java Job.java", "Job.java", JAVA),
    "cxx-uncaught": ("g++ job.cc -o job && ./job; true", "job.cc", CXX),
}  # fmt: skip


def make(name, command, file, source):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, file).write_text(source)
        local = {"SPARK_LOCAL_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "LC_ALL": "C"}
        output = subprocess.run(
            ["bash", "-c", command],
            cwd=folder,
            env=os.environ | local | {"TMPDIR": folder},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        ).stdout.decode()
    for path, neutral in ((folder, "/job"), (sys.prefix, "/env"), (sys.base_prefix, "/usr")):
        output = output.replace(path, neutral)
    Path(__file__).with_name("fixtures").joinpath(f"{name}.log").write_text(output)


if __name__ == "__main__":
    for name in sys.argv[1:] or JOBS:
        make(name, *JOBS[name])
