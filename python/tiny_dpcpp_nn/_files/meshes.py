"""Point clouds and meshes, through trimesh."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .access import FileError, blaming, write_atomically
from .exr import to_linear

if TYPE_CHECKING:
    from trimesh import Trimesh

MESH_SUFFIXES = (".ply", ".glb", ".obj")


def read_points(path: Path) -> np.ndarray:
    """[n, 3], from a PLY file."""
    from trimesh.exchange.ply import load_ply

    with blaming(path), path.open("rb") as file:
        try:
            points = np.asarray(load_ply(file, skip_materials=True).get("vertices", []), float)
        except (LookupError, ValueError) as error:
            raise ValueError(f"it is not a sound PLY file: {error}") from None
    return points.reshape(-1, 3)[np.isfinite(points.reshape(-1, 3)).all(1)]


def check_mesh_name(path: Path) -> None:
    if path.suffix.lower() not in MESH_SUFFIXES:
        raise FileError(path, f"a mesh's name must end in {', '.join(MESH_SUFFIXES)}")


def write_mesh(path: Path, mesh: "Trimesh") -> None:
    """Keeps the detail of a mesh that lies far from the origin."""
    check_mesh_name(path)
    with write_atomically(path) as file:
        if path.suffix.lower() == ".ply":
            file.write(_as_ply(mesh))
        elif path.suffix.lower() == ".glb":
            file.write(_as_glb(mesh))
        else:
            mesh.export(file, "obj", header=None)


def _as_ply(mesh: "Trimesh") -> bytes:
    """trimesh would write float32 whatever that loses."""
    error = np.spacing(np.abs(mesh.bounds).max().astype(np.float32))
    name, kind = ("double", "<f8") if error > 1e-5 * mesh.scale else ("float", "<f4")
    vertices = np.empty(len(mesh.vertices), [("place", kind, 3), ("colour", "u1", 4)])
    vertices["place"], vertices["colour"] = mesh.vertices, mesh.visual.vertex_colors
    faces = np.empty(len(mesh.faces), [("n", "u1"), ("corners", "<i4", 3)])
    faces["n"], faces["corners"] = 3, mesh.faces
    header = [
        *("ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"),
        *(f"property {name} {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue", "alpha")),
        *(f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header\n"),
    ]
    return "\n".join(header).encode() + vertices.tobytes() + faces.tobytes()


def _as_glb(mesh: "Trimesh") -> bytes:
    """glTF has float32 vertices, so the node holds their offset. Its colours are linear."""
    import trimesh

    middle, colours = mesh.bounds.mean(0), np.array(mesh.visual.vertex_colors)
    colours[:, :3] = (255 * to_linear(colours[:, :3] / 255)).round()
    centred = trimesh.Trimesh(
        mesh.vertices - middle, mesh.faces, vertex_colors=colours, process=False
    )
    scene = trimesh.Scene()
    scene.add_geometry(centred, transform=trimesh.transformations.translation_matrix(middle))

    def unlit(tree: dict[str, Any]) -> None:  # The colours hold the scene's light already.
        tree["extensionsUsed"] = ["KHR_materials_unlit"]
        material = {"pbrMetallicRoughness": {"metallicFactor": 0}, "doubleSided": True}
        tree["materials"] = [{**material, "extensions": {"KHR_materials_unlit": {}}}]
        tree["meshes"][0]["primitives"][0]["material"] = 0

    return trimesh.exchange.gltf.export_glb(scene, tree_postprocessor=unlit)
