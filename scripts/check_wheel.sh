#!/usr/bin/env bash
# Checks the ranges in pyproject.toml: installs the wheel without the pins, and trains outside the checkout.
# Usage: check_wheel.sh PYTHON, as `make check-wheel` does.
set -euo pipefail
uv=${UV:-uv}
python=$("$1" -c "import sys; print(sys.executable)")
project_directory=$(cd "$(dirname "$0")/.." && pwd)
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
cd "$temporary_directory"
unset PYTHONPATH

"$uv" build --quiet --python "$python" --out-dir dist "$project_directory"
wheel=$(echo "$PWD"/dist/*.whl)

# Arguments: uv's resolution strategy, which also names the virtual environment, and further options.
install_wheel() {
  echo "Installing the wheel with $*"
  "$uv" venv --quiet --allow-existing --no-project --python "$python" "$1"
  # uv applies lowest-direct only to the requirements that it is passed, so pyproject.toml is passed beside the wheel.
  "$uv" pip install --quiet --python "$1" --only-binary :all: --resolution "$@" "$wheel" \
    --requirements "$project_directory/pyproject.toml"
  "$uv" pip freeze --quiet --python "$1" | grep -E '^(gymnasium|keras|numpy|pydantic|tensorflow)==' | xargs
}

install_wheel highest
highest/bin/tfal-train --agent=sac --env=Pendulum-v1 --total_steps=6000 --run_dir=runs/highest
highest/bin/tfal-evaluate --policy=runs/highest/export/1 --episodes=10 | tail -n 1 | "$python" -c \
  'import json; score = json.loads(input())["mean_return"]; print(f"Mean return {score:.0f}"); assert score > -250'

install_wheel lowest-direct
lowest-direct/bin/tfal-train --agent=sac --env=Pendulum-v1 --total_steps=600 --run_dir=runs/lowest

# Some extras raise the lowest versions of the other dependencies, so they are installed afterwards.
install_wheel lowest-direct --extra={atari,demonstrations,mujoco,plot,ray,video}
lowest-direct/bin/python -c "import ale_py, imageio, imageio_ffmpeg, mujoco, pandas, pygame, ray"
lowest-direct/bin/tfal-plot --runs=runs --output=curves.png
lowest-direct/bin/tfal-record --policy=runs/lowest/export/1 --episodes=1 --output=datasets/pendulum-v0
