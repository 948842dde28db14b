name: Audit

on:
  pull_request:
    paths: [Cargo.lock, pyproject.toml, .github/workflows/audit.yml]
  # An advisory can come out without any change here.
  schedule:
    - cron: "17 5 * * 1"
  workflow_call:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  crates:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: cargo install --locked cargo-audit
      - run: cargo audit

  # stepguard requires no package, so this looks at what its extras would install today.
  extras:
    if: github.ref_type != 'tag'
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install pip-audit
      - name: Audit each extra alone, since some cannot be installed together
        run: |
          python - <<'END'
          import pathlib, tomllib
          project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
          for extra, requirements in project["optional-dependencies"].items():
              pathlib.Path(f"extra-{extra}.txt").write_text("\n".join(requirements))
          END
          status=0
          for extra in extra-*.txt; do
            echo "$extra"
            pip-audit --requirement "$extra" || status=1
          done
          exit "$status"
