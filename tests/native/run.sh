#!/usr/bin/env bash
# Builds and runs check_kernels.cpp: run.sh neon | wide | sanitized
#   neon       the Arm kernels, cross-compiled and run under qemu
#   wide       AVX-512's vector width and tiling in portable code, for machines without it
#   sanitized  the AVX2 kernels under AddressSanitizer and UBSan
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

runner=()
sanitizers=(-fsanitize=address,undefined -fno-sanitize-recover=all)
case ${1:-} in
  neon) compiler=(aarch64-linux-gnu-g++ -O3 -static -Werror -DFK_ISA=neon) runner=(qemu-aarch64) ;;
  wide) compiler=(g++ -O1 -Wno-psabi -DFK_ISA=baseline -DFK_VECTOR_BYTES=64 -fsanitize=address) ;;
  sanitized) compiler=(g++ -O1 -mavx2 -mfma -mf16c -DFK_ISA=avx2 "${sanitizers[@]}") ;;
  *) echo "usage: $0 neon | wide | sanitized" >&2 && exit 2 ;;
esac

cd "$out"
printf '%s\0' "$root"/csrc/cpu/*.cpp "$root"/tests/native/check_kernels.cpp |
  xargs -0 -n1 -P"$(nproc)" "${compiler[@]}" -std=c++20 -ffp-contract=off -fno-math-errno \
    -Wall -Wextra -I"$root/csrc" -c
"${compiler[@]}" ./*.o -pthread -o check_kernels
"${runner[@]}" ./check_kernels
