name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 0 # a test upgrades from the released charts
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements.lock
      - name: make lint, make docs and make test
        run: .ci/run

  image:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      matrix:
        builder: [docker, buildah]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: make image BUILDER=${{ matrix.builder }}
      - name: Start both images as the charts do
        if: matrix.builder == 'docker'
        run: |
          for image in joulie-py joulie-py-node; do
            docker run --rm --read-only --cap-drop ALL "$(docker images --quiet "$image")" --help
          done
