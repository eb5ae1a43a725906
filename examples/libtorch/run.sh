#!/usr/bin/env bash
# Builds and runs main.cpp. Python only says where the two packages are installed.
set -euo pipefail
folder() { "${PYTHON:-python}" -c "import importlib.util as u; print(u.find_spec('$1').submodule_search_locations[0])"; }
torch=$(folder torch) kernels=$(folder fairkernels) out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

c++ -std=c++20 "$(dirname "$0")/main.cpp" -o "$out/main" -isystem "$torch/include" \
  -L"$torch/lib" -L"$kernels" -Wl,-rpath,"$torch/lib:$kernels" \
  -Wl,--no-as-needed -ltorch -ltorch_cpu -lc10 -lfairkernels_cpu
"$out/main"
