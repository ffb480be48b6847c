#!/bin/sh
# Usage: run [DEVICE [check|compare] [the comparison's flags]]
#
# `check` runs the demo on DEVICE, cuda:0 by default, and the backend tests on the first GPU. It needs only
# an NVIDIA driver. `compare` times them, and also needs python3 with torch, transformers, safetensors,
# grpcio and protobuf. By default both run.
#
# Every step runs whatever happened before it, and has a time limit. All the output also goes to
# gpu_check_report.txt in the current folder. The exit status is 0 only if no step failed.
set -u

here=$(realpath "$(dirname "$0")")
device=${1:-cuda:0}
part=${2:-both}
shift $(($# < 2 ? $# : 2))
report=$PWD/gpu_check_report.txt
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
# The services check the kernels afresh, and leave the user's cached verdicts alone.
export HF_HOME="${HF_HOME:-${XDG_CACHE_HOME:-${HOME:-}/.cache}/huggingface}" XDG_CACHE_HOME="$scratch"

# Usage: step NAME SECONDS COMMAND...
step() {
  name=$1 limit=${GPU_CHECK_STEP_SECONDS:-$2} start=$(date +%s)
  shift 2
  echo "== $name"
  timeout --kill-after=5 "$limit" "$@" </dev/null
  case $? in
    0) outcome=passed ;;
    124 | 137) outcome="FAILED: stopped at its time limit" ;;
    *) outcome=FAILED ;;
  esac
  echo "$name: $outcome ($(($(date +%s) - start)) s)" >>"$scratch/summary"
}

skip() { echo "$1: SKIPPED: $2" >>"$scratch/summary"; }

check() {
  # This fails without the device, where the tests would only be skipped.
  step "Demo on $device" 40 "$here/bin/moegate" demo --devices "$device"
  tests='Cuda/*'
  [ "$device" != cpu ] || tests='Emulator/*SelfCheck*'
  # Each method has its own process, because a kernel that faults spoils all that follow it.
  for method in $("$here/bin/backend_test" --gtest_list_tests --gtest_filter="$tests" |
    sed -n 's|^  PassesItsSelfCheck/\([^ ]*\).*|\1|p'); do
    step "Backend tests: $method" 30 "$here/bin/backend_test" --gtest_brief=1 --gtest_filter="$tests/$method"
  done
  for tool in memcheck racecheck initcheck; do
    if [ "$device" != cpu ] && command -v compute-sanitizer >/dev/null; then
      step "compute-sanitizer's $tool" 40 compute-sanitizer --tool $tool --error-exitcode 1 --print-limit 5 \
        "$here/bin/backend_test" --gtest_brief=1 --gtest_filter='Cuda/*Differ*:Cuda/*ManyExperts*'
    else
      skip "compute-sanitizer's $tool" "it needs a GPU, and to be on the PATH"
    fi
  done
}

compare() {
  # The benchmarks find the programs where Bazel would put them.
  cd "$here" || return
  ln -sf bin/moegate moegate
  ln -sf ../bin/kernel_benchmark benchmarks/kernel_benchmark
  export PYTHONPATH="$here:$here/python${PYTHONPATH:+:$PYTHONPATH}"
  if [ $# -gt 0 ]; then
    step "Comparison" 600 python3 -u -m benchmarks.suite.gpu "$device" "$@"
    return
  fi
  for section in model targets sweep service untuned; do
    step "Comparison: $section" 90 python3 -u -m benchmarks.suite.gpu "$device" --only $section
  done
}

{
  "$here/bin/moegate" --version
  uname -srm
  ! command -v nvidia-smi >/dev/null ||
    timeout 20 nvidia-smi --query-gpu=name,driver_version,memory.total,power.limit --format=csv,noheader
  [ "$part" = compare ] || check
  [ "$part" = check ] || compare "$@"
  echo "== Summary"
  cat "$scratch/summary"
  if grep -q FAILED "$scratch/summary"; then
    echo "gpu_check FAILED on $device"
  else
    echo "gpu_check passed on $device"
    touch "$scratch/passed"
  fi
} 2>&1 | tee "$report"
echo "The report is in $report"
test -e "$scratch/passed"
