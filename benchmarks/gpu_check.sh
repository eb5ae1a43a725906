#!/usr/bin/env bash
# Usage: benchmarks/gpu_check.sh [OUTPUT_DIR]
#
# Builds a copy of the checkout offline against the installed torch, tests the ops, runs
# compute-sanitizer, times the kernels and prints one table, within 8 minutes. With no GPU it
# rehearses on the CPU, without time limits. PYTHON names the interpreter.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=${PYTHON:-python3}
out=$(realpath -m "${1:-build/gpu_check}")
mkdir -p "$out"
: >"$out/steps.tsv"
echo '{"machine": "Nothing was timed", "results": []}' >"$out/timings.json"

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
tar -C "$root" --exclude='*.so' -c benchmarks csrc fairkernels tests setup.py | tar -C "$copy" -x
cd "$copy"
export PYTHONPATH=$copy

capability=$("$python" -c 'import torch
if torch.cuda.is_available(): print(*torch.cuda.get_device_capability(), sep="")')

# step NAME DEADLINE COMMAND...: a failure is recorded, and the other steps still run.
# Deadlines are seconds from the script's start, so a step gets the time that earlier ones left.
step() {
  local name=$1 limit=${capability:+$(($2 > SECONDS ? $2 - SECONDS : 1))} start=$SECONDS status=0
  timeout --kill-after=3 "${limit:-0}" "${@:3}" >"$out/$name.log" 2>&1 || status=$?
  printf '%s\t%d\t%d\n' "$name" "$status" $((SECONDS - start)) >>"$out/steps.tsv"
  ((status == 0)) || { echo "== $name failed:" && tail -n 20 "$out/$name.log" | cut -c -160; }
}

pytest=("$python" -m pytest -q --tb=short -p no:cacheprovider)
op_tests=(tests/ops tests/density/test_contract.py -k "not baseline and not avx and not neon")

sanitize() {
  # Without torch's caching allocator, a read past a tensor is a read past an allocation.
  # Only kernels in namespace fk are checked: torch's own are slow under it, and have had races.
  step "$1" 310 env PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
    compute-sanitizer --tool "$1" --error-exitcode 1 --report-api-errors no --kernel-name kns=fk \
    "${pytest[@]}" tests/cuda/kernels/test_{density,rates}.py -k "not two_to_the_32 and not one_strip"
}

step build 180 env FAIRKERNELS_CUDA=1 FAIRKERNELS_CUDA_ARCHS="${capability:-90}" \
  "$python" setup.py build_ext --inplace
[[ -f fairkernels/libfairkernels_cuda.so ]] || exit 1
# Only now, for pytest: setuptools before 77 refuses its metadata, and offline there is no newer one.
cp "$root/pyproject.toml" .

if [[ -n $capability ]]; then
  # Side by side, so each takes few threads.
  OMP_NUM_THREADS=4 step op-tests 310 "${pytest[@]}" "${op_tests[@]}" &
  OMP_NUM_THREADS=4 step kernel-tests 310 "${pytest[@]}" tests/cuda/kernels &
  OMP_NUM_THREADS=2 sanitize memcheck &
  OMP_NUM_THREADS=2 sanitize racecheck &
  wait
else
  step op-tests 0 "${pytest[@]}" "${op_tests[@]}"
  step host-twins 0 "${pytest[@]}" tests/cuda -k "address_sanitizer or registers_under"
fi

step timings 465 "$python" benchmarks/gpu_timings.py "$out"
"$python" benchmarks/gpu_table.py "$out" | tee "$out/table.txt"
