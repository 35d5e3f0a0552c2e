#!/usr/bin/env bash
# usage: yardstick.sh BUILD DIR [BITS...], through ./dev yardstick.
# Times each instruction set that this CPU has, and models AVX-512 if it lacks it.
set -euo pipefail

here=$(dirname "${BASH_SOURCE[0]}") build=$1 yardstick=$2
out=$build/yardstick
mkdir -p "$out"
cmake --build "$build" --target qfuse-yardstick >&2

race() {
  local target=$1 march=$2
  clang++ -std=c++20 -O3 -march="$march" -shared -fPIC -ftls-model=initial-exec \
    -I "$yardstick" "$yardstick"/{avx2,avx512,pack}.cpp "$here/YardstickSide.cpp" \
    -o "$out/$target.so"
  "$build/bin/qfuse-yardstick" "$out/$target.so" "$target" "${@:3}"
  echo
}

if grep -qw avx512_vnni /proc/cpuinfo; then
  race x86-64-avx512 native "${@:3}"
  race x86-64-avx2 haswell "${@:3}"
else
  race x86-64-avx2 native "${@:3}"
  python3 "$here/model_avx512.py" "$build/bin/qfuse" "$yardstick"
fi
