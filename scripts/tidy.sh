#!/usr/bin/env bash
# usage: tidy.sh BUILD FILE. Runs clang-tidy on one file, and prints only findings.
set -euo pipefail

flags=(-p "$1")
case $2 in
  # These include a generated model.h, for which the API and a module will do.
  *.c) flags=(-- -std=c11 -Iscripts/tidy-include -Iinclude) ;;
  test/*.cpp) flags=(-- -Iscripts/tidy-include -Iinclude) ;;
  # The hand-written kernels are not part of this repository.
  benchmarks/YardstickSide.cpp) exit 0 ;;
esac
if ! output=$(clang-tidy --quiet "$2" "${flags[@]}" 2>&1); then
  echo "$output"
  exit 1
fi
