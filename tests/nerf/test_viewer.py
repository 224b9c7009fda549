"""The viewer, in Chromium."""

import functools
import io
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from PIL import Image

from cli.test_runs import STORED
from tiny_dpcpp_nn import nerf

pytest.importorskip("viser")
WIDTH, HEIGHT = 800, 400
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = [*QUIET, "--enable-unsafe-swiftshader"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": WIDTH, "height": HEIGHT}) as page:
        page.set_default_timeout(120_000)
        yield page


def until(condition, between=lambda: time.sleep(0.2)):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        between()
    return value


def status(page):
    values = page.eval_on_selector_all("input", "all => all.map(x => x.value)")
    return next((value for value in values if re.match(r"\d+ x \d+", value)), "")


def middle(page):
    """Left of the panel."""
    shot = page.screenshot(clip={"x": 250, "y": 100, "width": 200, "height": 200})
    return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"), float)


def test_orbit_in_colour_and_depth(page):
    command = [sys.executable, "-m", "tiny_dpcpp_nn", "view", STORED / "nerf-2.pt", "--port", "0"]
    # A job in a shell's background ignores Ctrl-C, and so would its children.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=heed) as viewer:
        try:
            page.goto(next(x for x in viewer.stdout if "The viewer is at" in x).split()[4])
            listening = [x for x in psutil.Process(viewer.pid).net_connections() if not x.raddr]
            assert {x.laddr.ip for x in listening} == {"127.0.0.1"}
            until(lambda: np.ptp(middle(page), axis=2).mean() > 10)
            before = middle(page)
            page.mouse.move(200, 300)
            page.mouse.down()
            page.mouse.move(350, 350, steps=3)
            page.mouse.up()
            until(lambda: np.abs(middle(page) - before).mean() > 8)
            page.locator("input[value=Colour]:visible").click()
            page.get_by_role("option", name="Depth").click()
            until(lambda: np.ptp(shot := middle(page), axis=2).mean() < 2 and shot.std() > 10)
            viewer.send_signal(signal.SIGINT)
            assert viewer.wait(120) == 130
        finally:
            viewer.kill()


@pytest.mark.full
def test_training_is_shown_coarse_and_then_finer(page):
    trainer, widths = nerf.Trainer(nerf.load_scene(None, 10), batch_size=256), []
    with nerf.Viewer(trainer, port=0) as viewer:

        def step():
            trainer.step()
            viewer.update()
            page.wait_for_timeout(100)
            widths.extend(map(int, status(page).split()[:1]))

        page.goto(viewer.url)
        until(lambda: "step" in status(page) and widths and widths[-1] > 3 * widths[0], step)
        shown = int(status(page).split()[-1])
        until(lambda: int(status(page).split()[-1]) > shown, step)


def test_nerf_serves_while_it_trains(cli, tmp_path):
    flags = ["--steps", 2, "--downscale", 10, "--frames", 0, "--output", tmp_path]
    assert "http://127.0.0.1:" in cli("nerf", "--view", "--port", 0, *flags)


def test_what_cannot_be_served_is_named(cli, monkeypatch):
    assert "port must be" in cli("view", STORED / "nerf-2.pt", "--port", 70_000, status=1)
    assert "cannot listen" in cli("view", STORED / "nerf-2.pt", "--host", "a" * 70, status=1)
    monkeypatch.setitem(sys.modules, "viser", None)
    assert "tiny-dpcpp-nn[view]" in cli("view", STORED / "nerf-2.pt", status=1)
