#!/usr/bin/env bash
# check_install.sh TORCH_VERSION SYCL_RUNTIME PACKAGE
#
# Installs PACKAGE (a wheel, an sdist or a URL) beside conda-forge's torch in a new environment
# outside the checkout, and uses it there with no compiler on PATH. With torch 2.8, every process
# imports IPEX first. SYCL_RUNTIME is a prefix with PyPI's runtime, or empty for the compiler's.
set -euo pipefail
torch=$1 runtime=$2 package=$3
[ ! -e "$package" ] || package=$(realpath "$package")
tests=$(realpath "$(dirname "$0")/../tests")
python=$("${PYTHON:-python3}" -c 'import sysconfig; print(sysconfig.get_python_version())')
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${CONDA:-micromamba}" create --quiet --yes --prefix "$scratch/env" --override-channels \
  --channel conda-forge "python=$python" "pytorch-cpu=$torch" pip
if [[ $package = *.whl ]]; then
  env/bin/python -m zipfile -e "$package" unpacked
  if find unpacked -name '*.so' -exec readelf -d {} + | grep -E 'R(UN)?PATH|libtorch|libc10'; then
    echo "The wheel depends on torch's libraries, or on a folder of this machine." >&2
    exit 1
  fi
fi
packages=("$package" pytest)
mkdir start-up
if [[ $torch = 2.8.* ]]; then
  packages+=("intel-extension-for-pytorch==2.8.0")
  echo "import torch, intel_extension_for_pytorch" > start-up/sitecustomize.py
fi
PYTHONPATH='' env/bin/python -m pip install --quiet --disable-pip-version-check "${packages[@]}"

bare() {
  env -i HOME="$scratch" PATH="$scratch/env/bin" PYTHONPATH="$scratch/start-up" \
    PYTHONPYCACHEPREFIX="$scratch/bytecode" TORCH_CPP_LOG_LEVEL=ERROR \
    TDNN_INTEL_GPU="${TDNN_INTEL_GPU:-}" TDNN_I915_MOCK="${TDNN_I915_MOCK:-}" \
    TINY_DPCPP_NN_SYCL_RUNTIME="$runtime" TINY_DPCPP_NN_REQUIRE=cpu,sycl "$@"
}

bare python -c '
import shutil, sys
assert not any(map(shutil.which, ["cc", "c++", "gcc", "g++", "clang", "icpx", "nvcc"]))
assert ("intel_extension_for_pytorch" in sys.modules) == sys.argv[1].startswith("2.8.")
' "$torch"
bare TINY_DPCPP_NN_BACKEND=cpu tiny-dpcpp-nn fit-image --steps 20 --output picture
bare tiny-dpcpp-nn doctor --backend sycl --backend cpu --check grid-mlp-64x2
bare python -m pytest --quiet -p no:cacheprovider "$tests"/backends/test_{sycl,intel_driver}.py \
  -k "each_variant or xpu_glue or one_kernel"
echo "$package works with torch $torch."
