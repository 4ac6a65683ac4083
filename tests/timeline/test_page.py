"""The page, in Chromium."""

import pytest

from outrider.diagnose.verdict import Evidence, Finding, Verdict
from outrider.record.writer import Recorder
from outrider.report.html import write_page
from timeline.traces import analyse, phase, saved, server, span

pytestmark = pytest.mark.xdist_group("page")

MARKUP = "</script><img src=x onerror=alert(1)><!--<script>"
FRAME = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


@pytest.fixture
def visit(browser, tmp_path):
    """Open page.html. It must load nothing else, and log no error."""
    page, trouble = browser.new_page(viewport={"width": 1200, "height": 900}), []
    page.set_default_timeout(120_000)
    address = (tmp_path / "page.html").as_uri()
    for event in ("pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(str(what)))
    page.on("console", lambda entry: entry.type == "error" and trouble.append(entry.text))
    page.on("request", lambda request: request.url == address or trouble.append(request.url))

    def open_page():
        page.goto(address)
        return page

    yield open_page
    page.close()
    assert trouble == []


def text(page, selector):
    page.evaluate(FRAME)
    return page.inner_text(selector)


@pytest.fixture
def page(cli, tmp_path, visit):
    saved(tmp_path / "t.json", server())
    assert cli("timeline", "t.json", "--html", "page.html").returncode == 0
    return visit()


def test_by_keyboard(page):
    assert "overlap saves up to 28.0s" in text(page, "header")
    page.focus("#find")
    page.keyboard.type("weig")
    page.keyboard.press("Enter")
    assert text(page, "#detail").startswith("weights · 14s, from 73s · stage 1")
    page.keyboard.press("Enter")
    assert text(page, "#range") == "72.3s to 87.7s"
    page.keyboard.press("ArrowUp")
    assert text(page, "#detail").startswith("boot")
    page.keyboard.press("ArrowLeft")
    assert text(page, "#detail").startswith("entered · at 72.2s")
    page.keyboard.press("0")
    assert text(page, "#range") == "0 to 90s"
    page.keyboard.press("Shift+Tab")
    assert page.evaluate("document.activeElement.id") == "zoom-all"


def test_by_mouse(page):
    box = page.locator("#spans").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 72)
    assert text(page, "#detail").startswith("everything · 90s")
    page.click("#zoom-in")
    assert text(page, "#range") == "22.5s to 67.5s"
    page.mouse.move(box["x"] + 200, box["y"] + 72)
    page.mouse.down()
    page.mouse.move(box["x"] + 1000, box["y"] + 72)
    page.mouse.up()
    assert text(page, "#range") == "0 to 45s"


def test_light_dark_and_narrow(page):
    def becomes(condition):
        return any(page.evaluate(FRAME) or page.evaluate(condition) for _ in range(1000))

    brightness = "byId('spans').getContext('2d').getImageData(2, 2, 1, 1).data[0]"
    assert becomes(f"{brightness} > 200")
    page.emulate_media(color_scheme="dark")
    assert becomes(f"{brightness} < 50")
    page.click("#theme")
    assert becomes(f"{brightness} > 200")
    page.set_viewport_size({"width": 380, "height": 700})
    assert becomes("document.documentElement.scrollWidth <= 380 && byId('spans').width < 380")


def test_a_log_stays_text_with_its_noise_folded_and_secrets_masked(cli, tmp_path, visit):
    key = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
    lines = [f"batch {n} loss 0.{n}" for n in range(30)]
    lines += [MARKUP, "export HF_TOKEN=hunter2hunter2", key, "Traceback (most recent call last):"]
    lines += ['  File "train.py", line 3, in <module>', f"ValueError: {MARKUP}"]
    (tmp_path / "job.log").write_text("\n".join(lines))
    assert cli("explain", "job.log", "--html", "page.html").returncode == 0
    source = (tmp_path / "page.html").read_text()
    assert "hunter2" not in source and key not in source
    page = visit()
    assert text(page, "h1").startswith("FAILED")
    assert text(page, ".hit").split("\n") == ["36", f"ValueError: {MARKUP}"]
    assert page.locator("img, script").count() == 0
    assert "batch 17" not in text(page, "#evidence")
    page.get_by_text("29 more like it").press("Enter")
    assert "batch 17" in text(page, "#evidence")


def test_names_in_a_trace_stay_text(cli, tmp_path, visit):
    phases = [phase(MARKUP, 0, 9, MARKUP, api_key="hunter2hunter2", note=MARKUP)]
    saved(tmp_path / "t.json", {"phases": phases})
    assert cli("explain", "t.json", "--html", "page.html").returncode == 0
    assert "hunter2" not in (tmp_path / "page.html").read_text()
    page = visit()
    page.press("#spans", "ArrowDown")
    assert text(page, "#detail").count(MARKUP) == 3
    assert page.locator("img").count() == 0


def test_a_trace_beside_the_logs_does_not_hide_the_failure(cli, tmp_path, visit):
    (tmp_path / "job").mkdir()
    saved(tmp_path / "job/profile.json", server())
    (tmp_path / "job/a.err").write_text("Traceback (most recent call last):\nKeyError: 'x'\n")
    assert cli("explain", "job", "--html", "page.html").returncode == 0
    assert text(visit(), "h1").startswith("FAILED")


def test_a_hung_run_has_stacks_plots_and_evidence(tmp_path, visit):
    run = Recorder("run", ["train.py"], tmp_path / "run")
    for rank in (0, 1):
        run.event("start", name=f"rank-{rank}", rank=rank, pid=rank + 5)
        for second in range(10):
            sample = {"cpu": 50 + rank, "rss": second << 28, "t": run.started + second}
            run.sample(name=f"rank-{rank}", rank=rank, **sample)
    frames = [{"file": "/home/me/src/train.py", "line": 7, "function": f} for f in ("main", MARKUP)]
    stacks = [{"ranks": [1], "frames": frames}]
    run.event("stall", t=run.started + 8, since=run.started + 4, stacks=stacks)
    run.event("end", t=run.started + 9, status=124, outcome="hung")
    run.append("attempt-0/rank-1.err", b"loading\nopening the shard\n")
    run.close()
    quote = Evidence("attempt-0/rank-1.err", 2, "opening the shard")
    cause = Finding("collective", "cause", "rank 1 is asleep", evidence=[quote])
    write_page(tmp_path / "page.html", Verdict("hung", cause, [cause]), [run.path])
    page = visit()
    assert text(page, "#stacks li") == f"{MARKUP} src/train.py:7"
    assert "loading" in text(page, "#evidence")
    page.locator("#plots canvas").first.hover()
    assert text(page, "#detail").endswith("rank 1 51% · rank 0 50%")
    assert page.locator("#plots canvas").last.get_attribute("aria-label").endswith("2.3 GiB")
    page.press("#spans", "ArrowDown")
    assert text(page, "#detail").startswith("stalled · 5s")


def test_a_frame_draws_no_more_than_its_pixels(tmp_path, visit):
    timeline = analyse(*(span("step", n, n + 0.5) for n in range(100_000)))
    write_page(tmp_path / "page.html", None, [], timeline)
    count = """() => {
        let drawn = 0;
        byId("spans").getContext("2d").fillRect = () => drawn++;
        paint();
        return drawn;
    }"""
    assert 500 < visit().evaluate(count) < 3000
