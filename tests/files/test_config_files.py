"""Config files as instant-ngp writes them."""

import json

import pytest
import torch
from PIL import Image

import tiny_dpcpp_nn as tnn
from cli.test_runs import STORED, saved
from tiny_dpcpp_nn._files.access import FileError
from tiny_dpcpp_nn._files.configs import read_config
from tiny_dpcpp_nn._training.defaults import with_level_scale

GRID = {"otype": "HashGrid", "n_levels": 4, "log2_hashmap_size": 10, "base_resolution": 2}


@pytest.fixture
def write(tmp_path):
    def write(name, **config):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(config))
        return tmp_path / name

    return write


def test_a_file_is_a_merge_patch_on_its_parents(write):
    write("base.json", a={"b": 1, "c": [1, 2], "d": 3}, e=4)
    write("more/middle.json", parent="../base.json", a={"c": [5], "d": None})
    path = write("top.json", parent="more\\middle.json", a={"f": {"g": None}}, e={"h": 6})
    assert read_config(path) == {"a": {"b": 1, "c": [5], "f": {}}, "e": {"h": 6}}


def test_bad_parents_are_named(write):
    write("b.json", parent="./a.json")
    causes = {
        "b.json": r"circle: .*a\.json -> .*b\.json -> .*a\.json",
        "a.json": "circle",
        "absent.json": r"a\.json: its parent .*absent\.json is missing",
        7: "must be a path",
    }
    for parent, cause in causes.items():
        with pytest.raises(FileError, match=cause):
            read_config(write("a.json", parent=parent))


@pytest.mark.parametrize("key", ["Parent", "parnet", "parents"])
def test_a_misspelt_parent_is_named(write, key):
    write("middle.json", **{key: "base.json"})
    with pytest.warns(UserWarning, match=rf'middle\.json: "{key}" is ignored'):
        read_config(write("top.json", parent="middle.json"))


def test_a_commands_warning_is_printed_once(cli, write, scene, tmp_path):
    flags = ["--steps", 0, "--frames", 0, "--test-views", 1, "--output", tmp_path]
    printed = cli(
        "nerf", scene.save(), "--config", write("a.json", encoding={"n_levels": 2}), *flags
    )
    assert printed.count("OneBlob") == 1


def test_the_trainer_follows_parents(write):
    write("base.json", encoding=GRID, network={"n_neurons": 16})
    path = write("small.json", parent="base.json", encoding={"n_levels": 2})
    whole = {"encoding": {**GRID, "n_levels": 2}, "network": {"n_neurons": 16}}
    got, expected = (tnn.create_from_config(2, 3, config).model.params for config in (path, whole))
    assert torch.equal(got, expected)
    with pytest.warns(UserWarning, match="parent.*Pass the file's path"):
        tnn.create_from_config(2, 3, {**whole, "parent": "base.json"})
    with pytest.raises(ValueError, match=r"parent.*Pass the file's path"):
        tnn.create_from_config(2, 3, {"encoding": {"n_levels": 2}, "parent": "base.json"})


def test_the_commands_size_a_grid_to_the_data(cli, write, scene, tmp_path):
    write("base.json", encoding=GRID, loss={"otype": "Huber"}, envmap={"loss": {}})
    harmonics = {"otype": "SphericalHarmonics", "n_dims_to_encode": 3}
    directions = {"otype": "Composite", "nested": [harmonics, {"otype": "Identity"}]}
    config = write("small.json", parent="base.json", dir_encoding=directions)
    flags = ["--config", config, "--batch-size", 256, "--output", tmp_path]
    side = max(Image.open(STORED / "picture.png").size)
    scene.transforms["frames"][5]["aabb_scale"] = 4
    commands = {
        side / 2: ["fit-image", STORED / "picture.png"],
        8192: ["nerf", scene.save(aabb_scale=2), "--frames", 0, "--test-views", 1],
    }
    for finest, command in commands.items():
        cli(*command, *flags, "--steps", 1)
        cli(*command, *flags, "--steps", 2, "--resume")
        growth = saved(tmp_path)["settings"]["config"]["encoding"]["per_level_scale"]
        assert 2 * growth**3 == pytest.approx(finest)


def test_a_checkpoint_with_no_level_scale_keeps_the_modules(cli, write, tmp_path):
    command = ["fit-image", STORED / "picture.png", "--output", tmp_path, "--config"]
    cli(*command, write("a.json", encoding={**GRID, "per_level_scale": 2}), "--steps", 1)
    stored = saved(tmp_path)
    stored["settings"]["config"]["encoding"] = GRID
    del stored["extras"]
    torch.save({**stored, "format_version": 1}, tmp_path / "checkpoint.pt")
    cli(*command, write("a.json", encoding=GRID), "--steps", 2, "--resume")
    assert saved(tmp_path)["settings"]["config"]["encoding"] == GRID


def test_level_scales_of_other_grids():
    nested = [{"otype": "TiledGrid", "n_features": 6}, {"otype": "DenseGrid"}, {"otype": "Empty"}]
    got = with_level_scale({"otype": "Composite", "nested": nested}, 64)["nested"]
    assert got == [{**nested[0], "per_level_scale": 2}, *nested[1:]]
    assert with_level_scale({"otype": "HashGrid"}, 5)["per_level_scale"] == 1
