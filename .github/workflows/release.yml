name: Release

# A tag such as v1.2.3 publishes. A run that is started by hand does all but that.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: The tag names the version in Cargo.toml
        if: github.ref_type == 'tag'
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[0].version')
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has version $version."
            exit 1
          fi

  ci:
    needs: version
    uses: ./.github/workflows/ci.yml

  audit:
    needs: version
    uses: ./.github/workflows/audit.yml

  wheel:
    name: wheel (${{ matrix.platform.target }}, ${{ matrix.python }})
    needs: version
    strategy:
      fail-fast: false
      # Each is built on its own platform, so that it can be run there. The stable-ABI wheel, which is slower,
      # serves the Pythons and the C libraries that have none of their own.
      matrix:
        platform:
          - { os: ubuntu-latest, target: x86_64-unknown-linux-gnu, policy: "2014" }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, policy: "2014" }
          - { os: macos-15-intel, target: x86_64-apple-darwin }
          - { os: macos-latest, target: aarch64-apple-darwin }
          - { os: windows-latest, target: x86_64-pc-windows-msvc }
        python: ["abi3", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"]
        include:
          - python: abi3
            platform: { os: ubuntu-latest, target: x86_64-unknown-linux-musl, policy: musllinux_1_2 }
          - python: abi3
            platform: { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl, policy: musllinux_1_2 }
    env:
      PYTHON_VERSION: ${{ matrix.python == 'abi3' && '3.10' || matrix.python }}
    runs-on: ${{ matrix.platform.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.platform.target }}
          manylinux: ${{ matrix.platform.policy }}
          # On Linux the build runs in a container, which has interpreters of its own.
          args: >-
            --release --locked --out dist
            --interpreter python${{ runner.os == 'Linux' && env.PYTHON_VERSION || '' }}
            --features ${{ matrix.python == 'abi3' && 'abi3' || 'python' }}
      - run: python scripts/wheels/check.py dist/*
      - name: Install and run
        env:
          IN_ALPINE: ${{ endsWith(matrix.platform.target, 'musl') }}
        run: |
          steps='python -m pip install --no-index dist/*.whl
            python scripts/smoke_test.py
            python -m scripts.wheels.verdicts verdicts.txt'
          if [[ $IN_ALPINE == true ]]; then
            docker run --rm --volume "$PWD:/checkout" --workdir /checkout python:3.10-alpine sh -ec "$steps"
          else
            sh -ec "$steps"
          fi
      - uses: actions/upload-artifact@v5
        with:
          name: dist-${{ matrix.platform.target }}-${{ matrix.python }}
          path: dist
          if-no-files-found: error
      - uses: actions/upload-artifact@v5
        with:
          name: verdicts-${{ matrix.platform.target }}-${{ matrix.python }}
          path: verdicts.txt
          if-no-files-found: error

  sdist:
    needs: version
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.x"
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - run: python scripts/wheels/check.py dist/*
      - run: python -m pip install dist/*.tar.gz
      - run: python scripts/smoke_test.py
      - uses: actions/upload-artifact@v5
        with:
          name: dist-source
          path: dist
          if-no-files-found: error

  same-verdicts:
    needs: wheel
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - uses: actions/download-artifact@v6
        with:
          pattern: verdicts-*
      - run: diff --from-file verdicts-x86_64-unknown-linux-gnu-3.10/verdicts.txt verdicts-*/verdicts.txt

  publish:
    if: github.event_name == 'push'
    needs: [ci, audit, sdist, same-verdicts]
    runs-on: ubuntu-latest
    timeout-minutes: 10
    environment: pypi
    permissions:
      id-token: write # For trusted publishing, which needs no stored token.
    steps:
      - uses: actions/download-artifact@v6
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
