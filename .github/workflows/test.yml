name: test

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
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    steps:
      - name: Keep line ends as they are committed
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: go vet ./...
      - name: Test without a C compiler
        run: go test ./...
        env:
          CGO_ENABLED: "0"
      - name: Test with the race detector
        run: go test -race ./...

  build:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - name: Build and vet for every system, and test on 32 bits, Arm and big-endian
        run: |
          .ci/platforms --full build
          .ci/platforms 386 arm64 s390x
      - name: Build the backend for real adapters
        run: |
          .ci/need libibverbs-dev librdmacm-dev
          go vet -tags ibverbs ./...

  c-library:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Build the C library, and run its tests and C programs on two versions of rdma-core
        run: .ci/c-programs --full
      - name: Build the Linux archives, and run their libraries on an old glibc
        run: .ci/install --full
