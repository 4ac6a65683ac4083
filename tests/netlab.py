"""Real hosts on one machine: network namespaces joined by bridges, with no way out.

    with Lab({"a": ["10.1.0.1"], "b": ["10.1.0.2"]}) as lab:
        lab["a"].run("outrider", "run", ..., cwd=tmp_path)

Addresses in one /24 share a network; a host's interfaces are eth0, eth1, ... in the order given,
and its name resolves to the first. Hosts share the file system. Every process in a lab dies with
it, and the lab dies with the process that made it, so labs are safe beside each other.
"""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

UNSHARE = ["unshare", "-n", "-u", "-m", "-p", "-f", "--kill-child", "--mount-proc"]
PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin:/sbin"


def lacking(*programs):
    """Why no lab with these programs can be made here, or an empty string."""
    for program in ("unshare", "nsenter", "ip", "nft", *programs):
        if not shutil.which(program, path=PATH):
            return f"{program} is not installed"
    if subprocess.run([*UNSHARE, "true"], capture_output=True, check=False).returncode:
        return "making namespaces needs root"
    return ""


def need(*programs):
    """Skip the test or fixture where `lacking` gives a reason."""
    import pytest

    if reason := lacking(*programs):
        pytest.skip(reason)


def until(condition, seconds=120, what="the condition"):
    """Wait for `condition()` to be true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.05)
    return value


class Lab:
    def __init__(self, hosts):
        script = ["mount -t tmpfs lab /run", "echo 127.0.0.1 localhost > /run/hosts"]
        bridges = {}
        for number, (name, addresses) in enumerate(hosts.items()):
            inside = f"nsenter --net=/run/{name}.net"
            script += [
                f"echo {addresses[0] if addresses else '127.0.0.1'} {name} >> /run/hosts",
                f"touch /run/{name}.net /run/{name}.uts",
                f"unshare --net=/run/{name}.net --uts=/run/{name}.uts hostname {name}",
                f"{inside} ip link set lo up",
            ]
            for index, address in enumerate(addresses):
                subnet, port = address.rpartition(".")[0], f"port{number}x{index}"
                if subnet not in bridges:
                    bridges[subnet] = f"br{len(bridges)}"
                    script.append(f"ip link add name {bridges[subnet]} up type bridge")
                script += [
                    f"ip link add name {port} up master {bridges[subnet]} type veth"
                    f" peer name eth{index} netns /run/{name}.net",
                    f"{inside} ip address add {address}/24 dev eth{index}",
                    f"{inside} ip link set eth{index} up",
                ]
        script += ["mount --bind /run/hosts /etc/hosts", "echo up", "read"]
        self._holder = subprocess.Popen(
            [*UNSHARE, "bash", "-ec", "\n".join(script)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": PATH},
        )
        if self._holder.stdout.readline() != b"up\n":
            raise RuntimeError("the lab could not be built")
        self.init = psutil.Process(self._holder.pid).children()[0].pid
        self.env = {}
        """Added to the environment of every command on every host."""
        self.hosts = {name: Host(self, name, addresses) for name, addresses in hosts.items()}
        self._started = []

    def __getitem__(self, name):
        return self.hosts[name]

    def close(self):
        self._holder.stdin.close()
        for process in self._started:
            process.send_signal(signal.SIGCONT)  # nsenter stops when its command does.
            process.wait()
        self._holder.wait()
        self._holder.stdout.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Host:
    def __init__(self, lab, name, addresses):
        self.lab, self.name, self.addresses = lab, name, addresses

    def command(self, *argv, cwd=None):
        """The command line that runs `argv` on this host."""
        return [
            *("nsenter", "-t", str(self.lab.init), "-m", "-p", f"--wdns={cwd or os.getcwd()}"),
            *("nsenter", f"--net=/run/{self.name}.net", f"--uts=/run/{self.name}.uts"),
            *map(str, argv),
        ]

    def start(self, *argv, cwd=None, env=None, **options):
        """Start a command. Its output is captured as text, unless `options` say otherwise."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            self.command(*argv, cwd=cwd),
            env={**os.environ, "PATH": PATH, **self.lab.env, **(env or {})},
            **{**pipes, "text": True, **options},
        )
        self.lab._started.append(process)
        return process

    def run(self, *argv, check=False, **options):
        done = finish(self.start(*argv, **options))
        if check and done.returncode:
            raise RuntimeError(f"{argv} failed on {self.name}: {done.stderr}")
        return done

    def drop(self, *addresses):
        """Silently lose all packets from these addresses or subnets; with none, from all others."""
        rule = f"ip saddr {{ {', '.join(addresses)} }}" if addresses else ""
        chain = f"type filter hook input priority 0; iifname != lo {rule} drop;"
        self.run("nft", f"table inet lab {{ chain in {{ {chain} }}; }}", check=True)

    def heal(self):
        self.run("nft", "flush ruleset", check=True)

    def processes(self):
        """Every live process on this host, as `psutil.Process`."""
        network = os.stat(f"/proc/{self.lab.init}/root/run/{self.name}.net").st_ino
        found = []
        for process in psutil.process_iter():
            with suppress(OSError):
                if os.stat(f"/proc/{process.pid}/ns/net").st_ino == network:
                    found.append(process)
        return found


def finish(process, seconds=240):
    stdout, stderr = process.communicate(timeout=seconds)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def inner(process):
    """The command itself, which `Host.start` runs as a child: send signals to this."""
    return until(psutil.Process(process.pid).children)[0]


class Interpreter:
    """A Python that lives on a host, for what a test cannot reach from outside its lab.

    `setup` is a module-level function whose result is kept. `call(function, *arguments)` runs
    `function(that result, *arguments)` there; arguments and results are JSON.
    """

    def __init__(self, host, setup, *arguments, log, **options):
        self.log = Path(log)
        with open(log, "a") as output:
            self.process = host.start(
                sys.executable, __file__, stdin=subprocess.PIPE, stderr=output, **options
            )
        self.call(setup, *arguments)

    def call(self, function, *arguments):
        request = [function.__code__.co_filename, function.__name__, arguments]
        print(json.dumps(request, default=str), file=self.process.stdin, flush=True)
        answered = select.select([self.process.stdout], [], [], 240)[0]
        line = answered and self.process.stdout.readline()
        reply = json.loads(line) if line else {"error": "no answer"}
        if "error" in reply:
            raise AssertionError(f"{reply['error']}\n{self.log.read_text()[-4000:]}")
        return reply["value"]


def _interpret():
    import functools
    import runpy
    import traceback

    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    load, kept = functools.cache(runpy.run_path), []
    for line in requests:
        file, name, arguments = json.loads(line)
        try:
            value = load(file)[name](*kept, *arguments)
            reply = json.dumps({"value": value if kept else None}, default=str)
            kept = kept or [value]
        except Exception:
            reply = json.dumps({"error": traceback.format_exc()})
        print(reply, file=replies, flush=True)


if __name__ == "__main__":
    _interpret()
