# Sourced by run and full: a scratch folder, the data, and the system's tools.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

export FAIRKERNELS_WERROR=1 TORCHINDUCTOR_CACHE_DIR=$scratch/inductor
# The install compiles no bytecode, so only what is imported gets compiled, once.
export PIP_NO_COMPILE=0 PYTHONPYCACHEPREFIX=$scratch/bytecode
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
if [[ -z ${FAIRKERNELS_DATA:-} && -d ../shared/data ]]; then
  export FAIRKERNELS_DATA=$root/../shared/data
fi

step() { printf '\n== %s (%d s)\n' "$1" "$SECONDS"; }

# need PROGRAM PACKAGE...
need() {
  command -v "$1" >/dev/null && return
  apt-get update -qq && apt-get install -y -qq --no-install-recommends "${@:2}" >/dev/null
}

# new_environment NAME [REQUIREMENT...]
new_environment() {
  "$base_python" -m venv "$scratch/$1"
  source "$scratch/$1/bin/activate"
  (($# == 1)) || python -m pip install -q "${@:2}"
}

# An sdist, and a wheel from it, into a folder. Isolated, the build tool would install a second torch.
build_distributions() {
  python -m pip install -q build 'setuptools>=77' ninja pybind11
  python -m build --no-isolation --outdir "$1" >"$scratch/build.log" 2>&1 ||
    { tail -n 50 "$scratch/build.log" && exit 1; }
}

demo_outside_the_checkout() { (cd "$scratch" && fairkernels info && fairkernels demo); }

base_python=$(python3 -c 'import sys; print(sys.executable)')
need g++ g++
