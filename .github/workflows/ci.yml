name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - name: Put tensorflow_model_server on PATH, so that the client's tests use it
        run: |
          container=$(docker create tensorflow/serving:2.20.0)
          sudo docker cp "$container:/usr/bin/tensorflow_model_server" /usr/local/bin/
          tensorflow_model_server --version
      - uses: actions/setup-python@v7
        id: old-python
        with:
          python-version: "3.12" # The newest that TensorFlow 2.18 supports.
          update-environment: false
      - name: Install the oldest TensorFlow that exports must load in
        run: |
          "${{ steps.old-python.outputs.python-path }}" -m venv "$RUNNER_TEMP/old"
          "$RUNNER_TEMP/old/bin/pip" install --quiet "tensorflow-cpu==2.18.*"
          echo "OLD_TENSORFLOW_PYTHON=$RUNNER_TEMP/old/bin/python" >> "$GITHUB_ENV"
      - run: .ci/run

  smoke:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: pip install --constraint requirements.txt .
      - name: Train, resume, export and evaluate
        working-directory: ${{ runner.temp }}
        run: |
          tfal-train --agent=sac --env=Pendulum-v1 --total_steps=1000 --run_dir=run
          tfal-train --run_dir=run --total_steps=1500
          tfal-export --run_dir=run --model_dir=model
          tfal-evaluate --policy=model --episodes=2
