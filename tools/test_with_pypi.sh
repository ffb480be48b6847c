#!/usr/bin/env bash
# Usage: test_with_pypi.sh [REQUIREMENT [BAZEL_ARGUMENT...]]
#
# Runs the Python package's tests on what `pip install` brings today: the newest
# transformers that the package allows, with PyPI's torch, grpcio, peft and lm-eval.
# REQUIREMENT is then installed over that, whether the package allows it or not,
# so `test_with_pypi.sh 'transformers==5.28.*'` tries a later version.
set -euo pipefail
cd "$(dirname "$0")/.."

conda=$(tools/conda_env.sh tools/python-environment.yml)
prefix=$conda-pypi
[[ -x $prefix/bin/pip ]] || "$conda/bin/python" -m venv "$prefix"

# pip builds inside the source folder, so it is given a copy.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r python/moegate python/pyproject.toml "$copy"
"$prefix/bin/pip" install --quiet --upgrade --upgrade-strategy eager "${copy}[serve]" \
  'lm-eval[api]' openai peft pytest
# The tests import the package from the checkout.
"$prefix/bin/pip" uninstall --quiet --yes moegate
[[ -z ${1:-} ]] || "$prefix/bin/pip" install --quiet --upgrade "$1"
"$prefix/bin/pip" freeze | grep -iE '^(transformers|torch|peft|lm.eval|grpcio|huggingface.hub)=='

# Bazel cannot see the environment change, so no earlier result counts.
./bazelw test --test_env=MOEGATE_PYTHON_PREFIX="$prefix" --nocache_test_results "${@:2}" //tests:package_tests
