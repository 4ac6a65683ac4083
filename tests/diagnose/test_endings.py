"""Endings that look like failures and are none, each beside the failure that it resembles."""

import pytest

from outrider.diagnose.text import explain_logs


def traceback(message, frame="<module>", file="job.py"):
    stack = f'  File "{file}", line 3, in {frame}\n    go()\n'
    return f"Traceback (most recent call last):\n{stack}{message}\n"


def explain(*parts):
    return explain_logs([("job.log", "".join(parts).encode())])


DIES = traceback("MeshError: unheard of")
CTRL_C = traceback("KeyboardInterrupt")
WORK = "".join(f"step {step} loss=0.5\n" for step in range(20))
OPENING = "loading the configuration\nusing 8 devices on this node\n"
SERVED = "INFO:     Application startup complete.\n" + 'INFO:     "GET / HTTP/1.1" 200 OK\n' * 5
TOLD = "INFO 01-02 03:04:05 launcher.py:9] Shutting down FastAPI HTTP server.\n"
CLOSED = "INFO:     Application shutdown complete.\n"
LOST = "ERROR 01-02 03:04:05 [a.py:1] Worker proc W-0 died unexpectedly, shutting down executor.\n"
GAVE_UP = traceback("RuntimeError: Executor failed.", "run")
LSF = "\nSender: LSF System <lsf@n1>\n{}\nThe output (if any) is above this job summary.\n"
LSF_FAILED, LSF_DONE = LSF.format("Exited with exit code 1."), LSF.format("Successfully completed.")
TORCHRUN = "Setting OMP_NUM_THREADS environment variable for each process to be 1\n"
CHILD = traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: job.py\n")
ACTOR = traceback("MeshError: while idle", file="/env/site-packages/ray/default_worker.py")
SIGINT = "W0102 03:04:05.000 7 api.py:7] Received Signals.SIGINT death signal, shutting down\n"
HYDRA = "[mpiexec@n1] main (ui/mpich/mpiexec.c:3): process manager error waiting for completion\n"
CONDA = "CreateCondaEnvironmentException:\nCould not create conda environment from a.yml:\n\n"


@pytest.mark.parametrize(
    "parts",
    [
        (SERVED, TOLD, traceback("KeyboardInterrupt: stop", "_bootstrap"), CLOSED),
        (SERVED, LOST, TOLD, GAVE_UP, CLOSED),
        (SERVED, CLOSED, CTRL_C),
        (WORK, ACTOR, WORK),
        (DIES, LSF_FAILED, LSF_DONE),
        (DIES, TORCHRUN, WORK),
        (OPENING, DIES, CHILD, OPENING),
    ],
)
def test_no_failure(parts):
    assert explain(*parts).cause is None


@pytest.mark.parametrize(
    ("parts", "kind", "words"),
    [
        ((SERVED, LOST, CLOSED), "crash", "died unexpectedly"),
        ((SERVED, LOST, GAVE_UP, CLOSED), "crash", "died unexpectedly"),
        ((SERVED, DIES, TOLD, CLOSED), "code", "MeshError"),
        ((WORK, CLOSED, CTRL_C), "cancelled", "KeyboardInterrupt"),
        ((WORK, ACTOR, "srun: error: n1: task 0: Exited with exit code 1\n"), "code", "while idle"),
        ((DIES, LSF_DONE), "code", "MeshError"),
        ((LSF_DONE, DIES, LSF_FAILED), "code", "MeshError"),
        ((OPENING, DIES, OPENING), "code", "MeshError"),
        ((WORK, SIGINT, CTRL_C, CTRL_C), "cancelled", "Signals.SIGINT"),
        (("solver: could not open file wing.stl\n", HYDRA), "input", "wing.stl"),
        (("[proxy:0:1@n2] unable to change wdir to /w (gone)\n", HYDRA), "environment", "wdir"),
        ((CONDA,), "environment", "CreateConda"),
        ((CONDA, traceback("OSError: [Errno 122] Disk quota exceeded", "save")), "disk", "quota"),
        ((traceback("ValueError: the width has to be set"),), "config", "width"),
        ((traceback("OSError: getSubject is not supported"),), "environment", "getSubject"),
    ],
)
def test_a_failure(parts, kind, words):
    cause = explain(*parts).cause
    assert cause.kind == kind
    assert words in cause.evidence[0].text


def test_a_raise_statement_is_no_evidence():
    lines = ['    raise OSError("No space left on device")', "OSError: No space left on device"]
    cause = explain(*(f"<mesher> {line}\n" for line in lines)).cause
    assert cause.evidence[0].line == 2
