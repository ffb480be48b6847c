#!/bin/sh
# Usage: run [DEVICE [check|compare] [the comparison's flags]]
#
# `check` runs the demo on DEVICE, cuda:0 by default, and the backend tests on the first GPU. It needs only
# an NVIDIA driver and cuBLAS 13. `compare` times them, and also needs python3 with torch, transformers,
# safetensors, grpcio and protobuf. By default both run.
set -eu

here=$(realpath "$(dirname "$0")")
device=${1:-cuda:0}
part=${2:-both}
shift $(($# < 2 ? $# : 2))
# Only for a toolkit where the programs do not look, since it could displace torch's own libraries.
if [ "${CUDA_HOME:-/usr/local/cuda}" != /usr/local/cuda ]; then
  export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$CUDA_HOME/lib64"
fi
sanitized='*Differ*/Cuda:*Fp8*/Cuda'

if [ "$part" != compare ]; then
  # First, because it fails without the device, where the tests would be skipped.
  echo "== Demo on $device"
  "$here/bin/moegate" demo --devices "$device"

  echo "== Backend tests"
  "$here/bin/backend_test" --gtest_brief=1

  if [ "$device" != cpu ] && command -v compute-sanitizer >/dev/null; then
    for tool in memcheck racecheck initcheck; do
      echo "== compute-sanitizer's $tool"
      compute-sanitizer --tool $tool --error-exitcode 1 "$here/bin/backend_test" --gtest_brief=1 \
        --gtest_filter="$sanitized"
    done
  else
    echo "== compute-sanitizer is SKIPPED: it needs a GPU, and to be on the PATH"
  fi
  echo "gpu_check passed on $device"
fi

if [ "$part" != check ]; then
  echo "== Comparison on $device"
  # The benchmarks find the programs where Bazel would put them.
  cd "$here"
  ln -sf bin/moegate moegate
  ln -sf ../bin/kernel_benchmark benchmarks/kernel_benchmark
  PYTHONPATH="$here:$here/python${PYTHONPATH:+:$PYTHONPATH}" python3 -u -m benchmarks.suite.gpu "$device" "$@"
fi
