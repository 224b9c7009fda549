"""Sets up the Makefile's virtual environment.

create FOLDER [PIP_ARGUMENT...]  make it, with torch, the dependencies and the build tools
add EXTRA                        install one of pyproject.toml's extras into this interpreter
is-xpu                           succeed if this interpreter's torch is an xpu build
"""

import ctypes.util
import importlib.util
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

TORCH = "torch==2.13.0"
XPU_INDEX = "https://download.pytorch.org/whl/xpu"
INTEL, NVIDIA = "0x8086", "0x10de"
INTEGRATED_GPU_SLOT = "0000:00:02.0"
EXTRA_OPTIONS = {
    "lint": ["--ignore-installed"],  # The Makefile runs the linters from this environment's bin/.
    "digits": ["--no-deps"],  # Only a data file is read.
    "openvino": ["--no-deps"],  # which leaves out its telemetry
}


def torch_arguments(pci_devices: Path, has_intel_driver: bool) -> list[str]:
    """pip's arguments for the torch that suits these devices."""
    vendors = {
        device.name: (device / "vendor").read_text().strip()
        for device in pci_devices.glob("*")
        if (device / "class").read_text().startswith("0x03")
    }
    intel = {slot for slot, vendor in vendors.items() if vendor == INTEL}
    has_card = bool(intel - {INTEGRATED_GPU_SLOT})
    if has_card or (intel and has_intel_driver and NVIDIA not in vendors.values()):
        return [TORCH, "--index-url", XPU_INDEX]
    return [TORCH]


def torch_folder() -> Path | None:
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).parent if spec and spec.origin else None


def pip_install(*arguments: str) -> None:
    print("Installing", *arguments, flush=True)
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    if subprocess.call([*pip, "install", "--quiet", *arguments]):
        sys.exit("pip failed; its message is above.")


def read_pyproject() -> dict:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        pip_install("tomli")
        import tomli as tomllib
    return tomllib.loads(Path("pyproject.toml").read_text())


def create(folder: str, *pip_arguments: str) -> None:
    """Runs in the user's interpreter."""
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(f"Python 3.10 or later is needed, but {sys.executable} is older. Set PYTHON=...")
    torch = torch_folder()
    if torch and tuple(map(int, (version := metadata.version("torch")).split(".")[:2])) < (2, 8):
        sys.exit(
            f"torch 2.8 or later is needed, but {torch} is {version}. Upgrade it, or set PYTHON=..."
        )
    python = Path(folder, "bin", "python")
    is_new = not Path(folder, "bin", "pip").exists()
    if is_new and subprocess.call([sys.executable, "-m", "venv", folder]):
        sys.exit(f"Could not create {folder}. On Debian and Ubuntu, install python3-venv.")
    borrowed = str(torch.parent) if torch and is_new else ""
    sys.exit(subprocess.call([python, __file__, "fill", borrowed, *pip_arguments]))


def fill(borrowed: str, *pip_arguments: str) -> None:
    """Runs in the new environment. `borrowed` is the folder that holds the user's torch, if any."""
    if borrowed:
        # --system-site-packages would reach the base interpreter, but not an active venv.
        print(f"Keeping the torch in {borrowed}")
        link = Path(sysconfig.get_path("purelib"), "user-torch.pth")
        link.write_text(f"import site; site.addsitedir({borrowed!r})\n")
    elif not torch_folder():
        has_driver = bool(ctypes.util.find_library("ze_intel_gpu"))
        pip_install(*(pip_arguments or torch_arguments(Path("/sys/bus/pci/devices"), has_driver)))
    pyproject = read_pyproject()
    needed = pyproject["project"]["dependencies"] + pyproject["build-system"]["requires"]
    pip_install("cmake", "ninja", *(name for name in needed if not name.startswith("torch")))


def add(extra: str) -> None:
    options = EXTRA_OPTIONS.get(extra, [])
    pip_install(*options, *read_pyproject()["project"]["optional-dependencies"][extra])


def is_xpu() -> None:
    import torch

    sys.exit(0 if torch.version.xpu else 1)


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    globals()[command.replace("-", "_")](*arguments)
