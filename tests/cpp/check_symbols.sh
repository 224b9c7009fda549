#!/bin/sh
# Usage: check_symbols.sh BUILD_DIRECTORY, for a build without inlining.
# The linker keeps one copy of each inline function. If a kernel object defines one from outside its
# own namespace, baseline code may end up calling the copy that was compiled for AVX-512.
set -eu
for directory in "$1"/cpu/CMakeFiles/tdnn_cpu_*.dir; do
  isa=${directory##*tdnn_cpu_}
  isa=${isa%.dir}
  symbols=$(nm --defined-only --extern-only "$directory"/*/kernels.cpp.o)
  if echo "$symbols" | grep -v -e "4tdnn3cpu${#isa}$isa" -e "${isa}_kernels"; then
    echo "The $isa kernels define these symbols outside their namespace." >&2
    exit 1
  fi
  echo "$isa: all $(echo "$symbols" | wc -l) symbols are its own"
done
