import numpy as np
import pytest
import trimesh

from tiny_dpcpp_nn._files.meshes import write_mesh


@pytest.mark.parametrize("suffix", [".ply", ".glb", ".OBJ"])
@pytest.mark.parametrize("shift", [(0, 0, 0), (691_000, 5_334_000, 520)])
def test_a_mesh_keeps_its_detail_and_colours(tmp_path, suffix, shift):
    mesh = trimesh.creation.icosphere(2).apply_translation(shift)
    mesh.visual.vertex_colors = np.tile([255, 188, 0, 255], (len(mesh.vertices), 1))
    write_mesh(path := tmp_path / f"a{suffix}", mesh)
    loaded = trimesh.load(path, force="mesh", process=False, skip_materials=True)
    np.testing.assert_allclose(loaded.triangles, mesh.triangles, atol=1e-6, rtol=0)
    green = 128 if suffix == ".glb" else 188  # glTF's are in linear light.
    assert loaded.visual.vertex_colors[0].tolist() == [255, green, 0, 255]
