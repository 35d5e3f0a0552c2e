#!/usr/bin/env bash
# usage: tidy.sh BUILD FILE. Runs clang-tidy on one file, and prints only findings.
set -euo pipefail

flags=(-p "$1")
freestanding=(-std=c++20 -ffreestanding -nostdlibinc -Iinclude)
case $2 in
  # These include a generated model.h, for which the API and a module will do.
  *.c) flags=(-- -std=gnu11 -Iscripts/tidy-include -Iinclude) ;;
  lib/ABI/CpuX86.cpp) flags=(-- "${freestanding[@]}" --target=x86_64-linux-gnu) ;;
  lib/ABI/* | lib/Runtime/*) flags=(-- "${freestanding[@]}") ;;
  test/*/Inputs/*.cpp) flags=(-- -Iscripts/tidy-include -Iinclude) ;;
  # The hand-written kernels are not part of this repository.
  benchmarks/YardstickSide.cpp) exit 0 ;;
esac
if ! output=$(clang-tidy --quiet "$2" "${flags[@]}" 2>&1); then
  echo "$output"
  exit 1
fi
