#!/usr/bin/env bash
# Builds and runs check_kernels.cpp: run.sh neon | avx512 | vnni | wide | sanitized
#   neon       the Arm kernels, cross-compiled and run under qemu
#   avx512     the AVX-512 kernels under Bochs, on a Skylake
#   vnni       the same on an Ice Lake, which has VNNI
#   wide       AVX-512's vector width and tiling in portable code, under AddressSanitizer
#   sanitized  the AVX2 kernels under AddressSanitizer and UBSan
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
csrc=$here/../../csrc
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

runner=()
avx2=(-mavx2 -mfma -mf16c)
case ${1:-} in
  neon) compiler=(aarch64-linux-gnu-g++ -O3 -static -Werror -DFK_ISA=neon) runner=(qemu-aarch64) ;;
  avx512 | vnni)
    compiler=(g++ -O3 -static "${avx2[@]}" -mavx512{f,dq,bw,vl} -DFK_ISA=avx512)
    [[ $1 == vnni ]] && model=corei7_icelake_u || model=corei7_skylake_x
    runner=("$here/bochs.sh" $model)
    ;;
  wide) compiler=(g++ -O1 -Wno-psabi -DFK_ISA=baseline -DFK_VECTOR_BYTES=64 -fsanitize=address) ;;
  sanitized)
    compiler=(g++ -O1 "${avx2[@]}" -DFK_ISA=avx2 -fsanitize=address,undefined -fno-sanitize-recover=all)
    ;;
  *) echo "usage: $0 neon | avx512 | vnni | wide | sanitized" >&2 && exit 2 ;;
esac

cd "$out"
printf '%s\0' "$csrc"/cpu/*.cpp "$here"/*.cpp |
  xargs -0 -n1 -P"$(nproc)" "${compiler[@]}" -std=c++20 -ffp-contract=off -fno-math-errno \
    -Wall -Wextra -I"$csrc" -c
"${compiler[@]}" ./*.o -pthread -o check_kernels
"${runner[@]}" ./check_kernels
