"""Chooses a container engine, and pins each image before the first job."""

import shutil
import subprocess
from functools import cached_property
from typing import Any

from cwltool.context import RuntimeContext

from outrider.flow.cwl.documents import Unsupported, one_line

_PROGRAMS = {"docker": "docker", "podman": "podman", "apptainer": "singularity"}
ANSWER_S = 30


class Containers:
    def __init__(self, choice: str, context: RuntimeContext) -> None:
        self._choice = choice
        self._context = context
        self._images: dict[int, str] = {}
        self.notes: list[str] = []
        context.use_container = False

    def image(self, tool: Any) -> str | None:
        """What a prepared tool runs in: an image's id, or its file. A tag could move."""
        return self._images.get(id(tool))

    def prepare(self, tool: Any, where: str) -> bool:
        """Fetch the tool's image, and say whether the tool runs in one."""
        wanted, required = tool.get_requirement("DockerRequirement")
        if wanted is None:
            return False
        if self._engine is None:
            if required:
                raise Unsupported(
                    f"{where} requires a container, and there is no engine to run one",
                    "Start Docker, install Podman or Apptainer, or make DockerRequirement a hint.",
                )
            return False
        context = self._context
        context.use_container = True
        context.podman = self._engine == "podman"
        context.singularity = self._engine == "apptainer"
        context.docker_outdir = "/var/spool/cwl"
        runner = tool.make_job_runner(context)(None, {}, tool.make_path_mapper, [], [], "")
        try:
            image = runner.get_from_requirements(dict(wanted), True, False, context.tmpdir_prefix)
            if not context.singularity:
                image = _ask(self._engine, "image", "inspect", "--format={{.Id}}", image)
        except Exception as error:  # cwltool passes on whatever the engine's client raises.
            raise Unsupported(
                f"the image of {where} cannot be had: {one_line(str(error))}",
                "Check its name, and your access to its registry.",
            ) from error
        self._images[id(tool)] = image
        return True

    @cached_property
    def _engine(self) -> str | None:
        for name, program in _PROGRAMS.items():
            if self._choice in (name, "auto") and shutil.which(program):
                try:
                    _ask(program, "--version" if name == "apptainer" else "info")
                except (OSError, subprocess.SubprocessError):
                    continue
                return name
        if self._choice in _PROGRAMS:
            raise Unsupported(f"{self._choice} does not answer", "Install or start it.")
        if self._choice == "auto":
            self.notes.append("No container engine answers, so hinted images are not used.")
        return None


def _ask(*command: str) -> str:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=ANSWER_S
    )
    return done.stdout.decode().strip()
