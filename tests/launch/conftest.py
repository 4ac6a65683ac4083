import pytest

from launching import Launch, write


@pytest.fixture
def launch(tmp_path):
    """Start `outrider run`. With `code`, the command is a `job.py` that holds it."""
    started = []

    def start(*arguments, code=None, folder=tmp_path, **options):
        folder.mkdir(exist_ok=True)
        script = [write(folder / "job.py", code).name] if code else []
        started.append(Launch(folder, *arguments, *script, **options))
        return started[-1]

    yield start
    for job in started:
        job.process.kill()
        job.process.wait()
