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
        python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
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
      - name: Build the wheel, and use it in clean environments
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
        python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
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

  # Runs each launcher on Windows itself, from the wheel, on Intel's OpenCL CPU device.
  run-on-windows:
    needs: wheel-windows
    runs-on: windows-2022
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - {python: "3.10", torch: "2.8.0", runtime: "2025.1.1"}
          - {python: "3.14", torch: "2.13.0", runtime: "2026.0.0"}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: wheel-windows-python-${{ matrix.python }}
          path: dist
      - run: |
          pip install torch==${{ matrix.torch }} --index-url https://download.pytorch.org/whl/cpu
          pip install dist/*.whl pytest intel-{sycl,opencl}-rt==${{ matrix.runtime }}
      # The runner is an administrator, for whom OpenCL's loader ignores OCL_ICD_FILENAMES.
      - name: Register the CPU device
        shell: pwsh
        run: |
          $folder = Join-Path $env:pythonLocation 'Library\bin'
          reg add 'HKLM\SOFTWARE\Khronos\OpenCL\Vendors' /v "$folder\intelocl64.dll" /t REG_DWORD /d 0 /f
          Add-Content $env:GITHUB_PATH $folder
      - name: Load the launcher, and hold its kernels against the reference
        env:
          TINY_DPCPP_NN_REQUIRE: cpu,sycl
        run: |
          tiny-dpcpp-nn doctor --backend sycl --backend cpu --check grid-mlp-64x2
          python -m pytest tests/backends/test_sycl.py -k each_variant

  release:
    if: github.ref_type == 'tag' && github.event_name == 'push'
    needs: [wheel, run-on-windows]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: wheel-*
      # Every Linux job brings the same sdist. Its name fails a tag that is not the package's version.
      - name: Publish the wheels
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sdist="wheel-python-3.12/tiny_dpcpp_nn-${GITHUB_REF_NAME#v}.tar.gz"
          ls "$sdist"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes wheel-*/*.whl "$sdist"
