# Builds and tests on real Linux, Windows and macOS machines. This workflow has never run.
name: platforms

on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-24.04, shell: bash}
          - {os: ubuntu-24.04-arm, shell: bash}
          - {os: macos-15, shell: bash}
          - {os: windows-2025, shell: 'msys2 {0}'}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: ${{ matrix.shell }}
    steps:
      - uses: actions/checkout@v4

      - if: runner.os == 'Linux'
        run: tools/dev test

      # Meson's wraps supply the header-only libraries that these two lack.
      - if: runner.os == 'macOS'
        run: brew install meson ninja pkgconf fmt highway jpeg-turbo libpng libzip pcre2 utf8proc
      - if: runner.os == 'Windows'
        uses: msys2/setup-msys2@v2
        with:
          msystem: UCRT64
          install: git
          pacboy: gcc:p meson:p ninja:p pkgconf:p fmt:p highway:p libjpeg-turbo:p libpng:p libutf8proc:p libzip:p pcre2:p zlib:p
      - if: runner.os != 'Linux'
        run: |
          meson setup build -Dmpi=disabled -Donednn=disabled -Dcuda=disabled -Dtext=enabled -Dimages=enabled
          ninja -C build installed test-programs
          PATH=$PWD/build/packaging/libraries:$PATH python3 tests/run.py build/tests/engine_tests
