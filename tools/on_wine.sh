#!/usr/bin/env bash
# on_wine.sh ARGUMENT...
#
# Runs the Windows Python that `make test-windows` has set up, with these arguments.
set -euo pipefail
windows=$(realpath "${TDNN_WINDOWS:-.toolchain/windows}")
command -v wine > /dev/null || { echo "Install wine first: Debian's wine and wine64." >&2; exit 1; }

unset PYTHONPATH
export WINEPREFIX=$windows/wine WINEDEBUG=-all LANG=C.UTF-8 TINY_DPCPP_NN_REQUIRE=cpu
export WINEPATH="Z:$windows/python;Z:$windows/python/Library/bin;Z:$windows/python/Scripts"
# No .NET, browser or debugger, and Microsoft's C runtime in place of wine's.
export WINEDLLOVERRIDES="mscoree,mshtml=;winedbg.exe=d;ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b"
export KMP_AFFINITY=disabled  # Intel's OpenMP cannot read wine's list of processors.

# Windows' Python cannot start on a file, a closed stream or a socket, as it can on a pipe.
true | wine "$windows/python/python.exe" "$@" 2>&1 | cat
