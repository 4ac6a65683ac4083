"""Tells which run a process belongs to, so that runs which share a folder are never mixed."""

from __future__ import annotations

import os

# What a shell or a session starts are separate commands.
_SESSIONS = (b"sh", b"bash", b"dash", b"zsh", b"ksh", b"csh", b"tcsh", b"fish", b"make", b"jupyter")


def run_key(folder: str) -> str:
    """The same text in every process that one command started, and another in the next command."""
    env = os.environ
    if key := env.get("OUTRIDER_TRACE_RUN"):
        return key
    if env.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        names = ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID")
        return "slurm-" + ".".join(env.get(name, "0") for name in names)
    key, pid = os.urandom(8).hex(), os.getpid()
    setting = b"OUTRIDER_TRACE=" + os.fsencode(folder)
    try:
        boot = _read("sys/kernel/random/boot_id")[:8].decode()
        while True:  # Up to the oldest ancestor that was itself started to record here.
            fields = _read(f"{pid}/stat").rpartition(b")")[2].split()
            key, pid = f"{boot}-{pid}-{int(fields[19])}", int(fields[1])
            program = os.path.basename(os.readlink(f"/proc/{pid}/exe")).encode(errors="replace")
            if program in _SESSIONS or _read(f"{pid}/comm").strip().split(b"-")[0] in _SESSIONS:
                return key
            if setting not in _read(f"{pid}/environ").split(b"\0"):
                return key
    except OSError:
        return key


def _read(name: str) -> bytes:
    with open(f"/proc/{name}", "rb") as file:
        return file.read()
