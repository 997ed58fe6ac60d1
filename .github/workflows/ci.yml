# Calls the same make targets as .ci/run. Each target installs the packages that it needs.
# actionlint checks this file in 'make lint'. It has not been run on GitHub yet.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    name: ${{ matrix.target }} on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04]
        target: [lint, test, test-engines, fuzz, arm64]
        include:
          # ttft injects its GPU agent only on x86-64, so this leaves out the tests that rely on that.
          - runner: ubuntu-24.04-arm
            target: test
            pytest-flags: -k "not (agent or cupti or gpu or doctor or rotation or demo)"
    env:
      TARGET: ${{ matrix.target }}
      PYTEST_FLAGS: ${{ matrix.pytest-flags }}
      WERROR: "1"
    steps:
      - uses: actions/checkout@v4

      - name: Put conda on the path, for llama.cpp, CPython, Biome and actionlint
        if: runner.arch == 'X64'
        run: echo "$CONDA/condabin" >>"$GITHUB_PATH"

      - name: Allow the user namespaces that the container tests make
        if: startsWith(matrix.target, 'test')
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      - name: Run make, as root because the tests load BPF programs
        run: sudo --preserve-env=CI,PYTEST_FLAGS,WERROR env "PATH=$PATH" make "$TARGET"
