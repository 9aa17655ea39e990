name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency: release

env:
  CHANNEL: https://prefix.dev/${{ vars.PREFIX_CHANNEL }}

jobs:
  test:
    uses: ./.github/workflows/ci.yml
    permissions:
      contents: read

  gpu:
    uses: ./.github/workflows/gpu.yml
    permissions:
      contents: read

  package:
    needs: [test, gpu]
    # With no GPU runner that job is skipped, which alone would skip this one too.
    if: ${{ !failure() && !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: ./pixiw run check-tag "$GITHUB_REF_NAME"
      - run: ./pixiw run package
      - run: ./pixiw run verify "$CHANNEL"
      - uses: actions/upload-artifact@v4
        with:
          name: package
          path: dist/*.conda
          if-no-files-found: error

  publish:
    needs: package
    if: ${{ !cancelled() && needs.package.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
      # prefix.dev exchanges this identity for a short-lived key, so the repository stores none.
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: package
          path: dist
      - run: ./pixiw run publish "$CHANNEL"

  wheel:
    needs: [test, gpu]
    if: ${{ !failure() && !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: ./pixiw run check-tag "$GITHUB_REF_NAME"
      - run: ./pixiw run wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/pypi/
          if-no-files-found: error

  pypi:
    needs: wheel
    if: ${{ !cancelled() && needs.wheel.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    environment: pypi
    permissions:
      # PyPI exchanges this identity for a short-lived key. The job runs none of the repository's code.
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: wheel
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
