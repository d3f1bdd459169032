# Builds the wheels, the source distribution and the command for each platform, and keeps them as artifacts.
# It publishes nothing.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    env:
      # OpenSSL's build needs these modules, which the manylinux image lacks.
      LINUX_SETUP: dnf install -y perl-core
    steps:
      # The licence files of the crates are links.
      - run: git config --global core.symlinks true
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          before-script-linux: ${{ env.LINUX_SETUP }}
          args: --release --locked --manifest-path crates/panewise-python/Cargo.toml --out wheel
      # In the same image, so that it runs wherever the wheel does.
      - name: Build the command
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          before-script-linux: ${{ env.LINUX_SETUP }}
          args: --release --locked --bindings bin --manifest-path crates/panewise-cli/Cargo.toml --out command-wheel
      - name: Run both
        run: |
          python -m zipfile --extract command-wheel/*.whl unpacked
          mkdir panewise
          cp unpacked/*.data/scripts/panewise* LICENSE-* README.md panewise/
          chmod +x panewise/panewise*
          python -m pip install wheel/*.whl
          job=(run testdata/flights.parquet --time departed --key origin --size 1d --metric 'count(*)')
          panewise/panewise "${job[@]}" > command.csv
          python -I -m panewise "${job[@]}" > wheel.csv
          cmp command.csv wheel.csv
          tar czf "panewise-${{ matrix.target }}.tar.gz" panewise
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: |
            wheel/*.whl
            panewise-*.tar.gz

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --manifest-path crates/panewise-python/Cargo.toml --out dist
      - run: cargo package --workspace --exclude panewise-examples --exclude panewise-benches --locked
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: |
            dist/*.tar.gz
            target/package/*.crate
