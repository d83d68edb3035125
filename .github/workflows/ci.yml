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
  nox:
    name: ${{ matrix.session }} (${{ matrix.os }}, ${{ matrix.python }})
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11", session: check }
          - { os: ubuntu-latest, python: "3.11", session: docs lowest wheels }
          - { os: ubuntu-latest, python: "3.12", session: tests }
          - { os: ubuntu-latest, python: "3.13", session: tests }
          - { os: ubuntu-latest, python: "3.14", session: tests }
          - { os: macos-latest, python: "3.13", session: tests }
          - { os: windows-latest, python: "3.13", session: tests }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - name: Install Redis, and use the runner's Chrome
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes redis-server
          echo "CHROMIUM=google-chrome" >> "$GITHUB_ENV"
      - name: Run nox
        shell: bash
        run: |
          # With CI set, a missing Redis or Chromium is a failure. Only Linux has them.
          if [[ $RUNNER_OS != Linux ]]; then unset CI; fi
          uv run nox -s ${{ matrix.session }}
