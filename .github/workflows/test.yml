# This file has been checked with actionlint, but has not run on GitHub.
name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    strategy:
      fail-fast: false
      matrix:
        target: [build, test, lint, bench]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - name: Install the headers that gorxe-agent is linted against
        if: matrix.target == 'lint'
        run: sudo apt-get update && sudo apt-get install -y libibverbs-dev librdmacm-dev
      - run: make ${{ matrix.target }}

  # The README's recipe for testing RDMA programs in CI.
  recipe:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: sudo apt-get update && sudo apt-get install -y ibverbs-providers rdmacm-utils
      - run: go install ./cmd/gorxe
      - run: gorxe run --private -- sh -ec 'rping -s -C 10 & sleep 1; rping -c -a 127.0.0.1 -C 10 -vV; wait $!'
