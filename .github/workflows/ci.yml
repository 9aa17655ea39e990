name: CI

on:
  push:
    branches: ["**"]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/run

  gpu:
    # Set the variable GPU_RUNNER to a self-hosted runner's label. Pull requests never run there,
    # since they may hold a stranger's code.
    if: vars.GPU_RUNNER != '' && github.event_name != 'pull_request'
    runs-on: [self-hosted, "${{ vars.GPU_RUNNER }}"]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: ./pixiw run test-gpu
      - run: ./pixiw run demo
