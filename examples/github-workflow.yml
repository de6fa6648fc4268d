# A CI job: copy it to .github/workflows/. Targets, shapes and the baseline come from graphfit.toml.
name: models
on: pull_request

jobs:
  graphfit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install graphfit
        # Set the variable to where you get graphfit from: a git+https:// URL with a revision, or a wheel.
        run: pip install "${{ vars.GRAPHFIT_SOURCE }}"
      - name: Annotate the pull request
        run: graphfit lint . --format github
      - name: Summarise
        if: always()
        run: graphfit lint . --format markdown >> "$GITHUB_STEP_SUMMARY"
