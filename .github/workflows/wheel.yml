name: wheel

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-24.04
    container: debian:12  # whose mirror has Intel's GPU driver, for the tests
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13"]
    env:
      TORCH: torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
    steps:
      - run: apt-get update && apt-get install --yes bzip2 ca-certificates g++ git make
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: build
          create-args: python=${{ matrix.python }}
      # Not in a login shell: Debian's /etc/profile resets PATH, and make must find micromamba.
      - name: Build the wheel, and use it under two versions of torch
        run: micromamba run --name build make test-wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-python-${{ matrix.python }}
          path: dist/
          if-no-files-found: error

  # Only MSVC can link to the SYCL runtime on Windows. The releases are mk/wheel.mk's.
  launcher-windows:
    runs-on: windows-2022
    timeout-minutes: 15
    strategy:
      matrix:
        runtime: ["2025.1.1", "2026.0.0"]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: |
          pip install --prefix runtime intel-sycl-rt==${{ matrix.runtime }}
          cmake -S source/sycl/launcher -B build/launcher -DTDNN_SYCL_RUNTIME="$GITHUB_WORKSPACE/runtime"
          cmake --build build/launcher --config Release
          cmake --install build/launcher --prefix launchers
      - uses: actions/upload-artifact@v4
        with:
          name: launcher-${{ matrix.runtime }}
          path: launchers/
          if-no-files-found: error

  wheel-windows:
    needs: launcher-windows
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13"]
    env:
      TORCH: torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
    steps:
      - run: apt-get update && apt-get install --yes bzip2 ca-certificates g++ git make wine wine64
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: build
          create-args: python=${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          pattern: launcher-*
          merge-multiple: true
          path: build/launchers
      - name: Build the wheel, and use it under wine
        run: micromamba run --name build make test-windows LAUNCHERS=build/launchers
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-windows-python-${{ matrix.python }}
          path: dist/
          if-no-files-found: error
