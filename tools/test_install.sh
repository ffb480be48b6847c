#!/usr/bin/env bash
# Installs the full package from the last commit's git URL, as a user would, and uses it from
# another folder. It needs the environment that test_with_pypi.sh makes.
set -euo pipefail
cd "$(dirname "$0")/.."

bin=$(tools/conda_env.sh tools/python-environment.yml)-pypi/bin
folder=$(mktemp -d)
trap '"$bin/pip" uninstall --quiet --yes moegate; rm -rf "$folder"' EXIT
"$bin/pip" install --quiet --no-cache-dir "moegate[serve] @ git+file://$PWD"

cd "$folder"
unset PYTHONPATH
"$bin/moegate" demo --save model
"$bin/moegate" serve --help | grep -- --experts
"$bin/python" - <<'END'
import moegate, torch

with moegate.up("model") as client:
    assert client.forward(0, torch.ones(3, 256)).output.shape == (3, 256)
END
