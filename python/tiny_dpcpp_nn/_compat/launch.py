"""The environment in which a program, and its children, run on this package."""

import os
from collections.abc import Mapping

from . import nerfacc
from .drop_in import SHIM_FOLDER

REDIRECT = "TINY_DPCPP_NN_REDIRECT"
# Packages that work on CUDA alone. Any name in one can be imported, and fails when it is called.
CUDA_ONLY = (
    "apex",
    "diff_gaussian_rasterization",
    "envlight",
    "flash_attn",
    "gsplat",
    "nvdiffrast",
    "simple_knn",
    "xformers",
)
# Modules that are supplied, in place of installed ones too.
SUPPLIED = ("pynvml", "torch_efficient_distloss")


def choose_redirect(wanted: str | None) -> str | None:
    """Where CUDA calls go: as wanted, else to xpu if there is one and no CUDA, else nowhere."""
    if wanted == "cpu":
        return wanted
    import torch  # which takes longer than all the rest of `run`

    if wanted == "xpu" and not torch.xpu.is_available():
        raise ValueError(
            f"there is no device xpu: torch {torch.__version__} finds none. "
            "`tiny-dpcpp-nn doctor` says why"
        )
    return wanted or ("xpu" if torch.xpu.is_available() and not torch.cuda.is_available() else None)


def environment(
    base: Mapping[str, str], redirect: str | None, nerfacc_version: str | None
) -> dict[str, str]:
    """`base`, changed so that any Python process imports this package as tinycudann.

    With a version, it does so as nerfacc too. With `redirect`, its CUDA calls go to that device.
    """
    folders = [SHIM_FOLDER, nerfacc_version and nerfacc.shim_folder(nerfacc_version)]
    path = os.pathsep.join(map(str, filter(None, [*folders, base.get("PYTHONPATH")])))
    if not redirect:
        return {**base, "PYTHONPATH": path}
    return {
        **base,
        "PYTHONPATH": os.pathsep.join([str(SHIM_FOLDER / "start"), path]),
        REDIRECT: redirect,
        "TINY_DPCPP_NN_STAND_INS": " ".join(CUDA_ONLY + SUPPLIED),
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "1",
    }
