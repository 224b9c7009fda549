"""The manual's links lead somewhere, and its programs do what it says."""

import os
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    def is_broken(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    assert [link for link in links if is_broken(link)] == []


def run_page(page):
    """The names that a page's blocks of Python define."""
    names = {"__name__": "page"}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(compile(block, str(page), "exec"), names)
    return names


def psnr(picture, target):
    return -10 * (picture.cpu() - target.cpu()).square().mean().log10()


@pytest.mark.filterwarnings("error:.*runs eagerly")
def test_the_tutorial_learns_what_it_shows(tmp_path, monkeypatch):
    shutil.copy(ROOT / "python/tiny_dpcpp_nn/_data/astronaut.png", tmp_path / "photo.png")
    monkeypatch.chdir(tmp_path)
    names = run_page(ROOT / "docs/tutorial.md")
    assert (
        psnr(names["blurred"], names["colours"]) < 20 < 30 < psnr(names["sharp"], names["colours"])
    )
    assert psnr(names["by_hand"], names["score"].target / 255) > 23
    assert names["score"].psnr > 25
    assert (names["step"].n_replays > 400) == (names["device"].type != "cpu")
    assert {"tutorial-photo.jpg", "tutorial-nerf.jpg", "model.pt"} < set(os.listdir())


def test_the_page_on_radiance_fields_learns_with_both_fields(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_page(ROOT / "docs/nerf.md")
    assert min(names["scores"]) > 23 and names["picture"].shape == (40, 40, 3)
    assert next(names["nerf"].evaluate(names["own"], names["scene"].test)).psnr > 20
