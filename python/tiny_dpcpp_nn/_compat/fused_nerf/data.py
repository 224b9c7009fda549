"""What nerfstudio's data parsers find, as this package's cameras and scenes."""

from pathlib import Path
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManager

from ... import nerf, rays
from ..._files.paths import PictureFinder
from ...nerf._readers import camera_keys, colmap, read_capture, transforms
from ...nerf._readers.capture import Capture, Frame
from ...nerf._readers.points import with_points_of
from ...nerf._readers.views import load_views

MODELS = {
    CameraType.PERSPECTIVE.value: "OPENCV",
    CameraType.FISHEYE.value: "OPENCV_FISHEYE",
    CameraType.EQUIRECTANGULAR.value: "EQUIRECTANGULAR",
}
EXPORT_RAYS = 4096


def keys_of(camera: Cameras) -> camera_keys.Keys:
    """One camera, as a frame of transforms.json."""
    kind, distortion = int(camera.camera_type), camera.distortion_params
    names = {"fl_x": "fx", "fl_y": "fy", "cx": "cx", "cy": "cy", "w": "width", "h": "height"}
    keys = {key: getattr(camera, name).item() for key, name in names.items()}
    keys["camera_model"] = MODELS.get(kind, CameraType(kind).name)
    keys["transform_matrix"] = camera.camera_to_worlds.reshape(3, 4).tolist()
    keys["distortion_params"] = None if distortion is None else distortion.flatten().tolist()
    return camera_keys.combine({}, keys)


def to_cameras(camera: Cameras) -> rays.Cameras | None:
    """None for a lens that only nerfstudio has."""
    if int(camera.camera_type) not in MODELS:
        return None
    keys = keys_of(camera)
    row = camera_keys.read_camera(keys, (keys["w"], keys["h"]), 1, torch.zeros(3))
    return camera_keys.stack([row])


class FusedDataManager(VanillaDataManager):
    """Training draws its own pixels. nerfstudio's float32 copies of them serve only its exports."""

    rays_a_step = 1

    def setup_train(self) -> None:
        if self.test_mode == "test":
            self.config.train_num_rays_per_batch = EXPORT_RAYS
            super().setup_train()

    def get_train_rays_per_batch(self) -> int:
        return self.rays_a_step

    def read_scene(self) -> nerf.Scene:
        """The training views, in nerfstudio's coordinates."""
        parsed, source = self.train_dataparser_outputs, Path(self.get_datapath())
        factor = self.config.camera_res_scale_factor
        if not (0 < factor <= 1 and abs((downscale := round(1 / factor)) * factor - 1) < 0.02):
            raise ValueError(f"camera-res-scale-factor must be 1 over an integer, but is {factor}")
        if self.includes_time:
            raise ValueError(f"{source}: fused-nerf learns still scenes, and this one has times")
        files: dict[str, Any] = {
            "file_path": parsed.image_filenames,
            "mask_path": parsed.mask_filenames,
            "depth_file_path": parsed.metadata.get("depth_filenames"),
        }
        unit = parsed.metadata.get("depth_unit_scale_factor", 1e-3) * parsed.dataparser_scale
        frames = []
        for i, image in enumerate(parsed.image_filenames):
            keys = keys_of(parsed.cameras[i]) | {"depth_unit_scale_factor": unit}
            keys |= {key: str(Path(paths[i]).absolute()) for key, paths in files.items() if paths}
            frames.append(Frame(str(image), keys, Path(image)))
        # nerfstudio's metrics compare with the stored values, whatever their colour profile.
        capture = Capture(source, frames, [], PictureFinder(Path()), use_profiles=False)
        views, _ = load_views(_with_points(capture), downscale, 0)
        return nerf.Scene(views, None, str(source), downscale)


def _with_points(capture: Capture) -> Capture:
    """Its parsers give points only on request, and without the pictures that show each."""
    source = capture.path
    if transforms.find_file(source) or colmap.find_model(source) or source.suffix == ".json":
        try:
            own = read_capture(source)
        except ValueError:  # It is of a kind that only its parser reads.
            return capture
        if own.points is not None:
            return with_points_of(capture, own.train + own.test, own.points) or capture
    return capture
