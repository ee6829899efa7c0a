# NEVER RUN. actionlint accepts this file, but no GitHub runner has executed it, so expect to adjust it.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  FAIRTRIAL_YES: "1" # lets scripts/setup install system packages without asking

jobs:
  linux-bubblewrap:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - run: .ci/run

  # The slow tests use Debian's older Docker and pull no image, so this job tries a current one on public images.
  linux-docker:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - run: scripts/setup demo
      - name: Run the starter experiment in Docker, and replay it
        run: |
          .venv/bin/fairtrial init "$RUNNER_TEMP/starter"
          sed -i '1i sandbox = "docker"' "$RUNNER_TEMP/starter/experiment.toml"
          .venv/bin/fairtrial run "$RUNNER_TEMP/starter"
          .venv/bin/fairtrial verify "$RUNNER_TEMP/starter" --replay

  # These runners have neither bubblewrap nor a container engine, so nothing here is isolated.
  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - run: make test-quick
        env:
          PYTEST_ADDOPTS: --deselect tests/record/test_samples.py # they need a sandbox
      - name: Run the starter experiment without a sandbox
        run: |
          .venv/bin/fairtrial init "$RUNNER_TEMP/starter"
          perl -i -pe 'print qq(sandbox = "none"\n) if $. == 1' "$RUNNER_TEMP/starter/experiment.toml"
          .venv/bin/fairtrial run "$RUNNER_TEMP/starter"
