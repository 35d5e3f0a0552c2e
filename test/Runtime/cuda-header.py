# The runtime's own declarations of the driver agree with the toolkit's cuda.h.
# REQUIRES: cuda-header
# RUN: %python %s %root %t.cpp
# RUN: %cxx -std=c++20 -fsyntax-only -I %root/include -I %cuda-include %t.cpp

import re
import sys
from pathlib import Path

root, output = map(Path, sys.argv[1:])
pairs = re.findall(r'find\((\w+), "(\w+)"\)', (root / "lib/Runtime/CudaDriver.cpp").read_text())
assert len(pairs) >= 20

checks = [f"static_assert(agree(decltype(Ours::{ours})(), &{theirs}));" for ours, theirs in pairs]
# cuda.h renames a function whose latest version has another symbol.
checks += [f'static_assert(std::string_view(NAME({name})) == "{name}");' for _, name in pairs]
output.write_text(
    """#include "qfuse/Runtime/CudaDriver.h"
#include <cuda.h>
#include <string_view>
#include <type_traits>
#define TEXT(name) #name
#define NAME(name) TEXT(name)
using Ours = qfuse::runtime::CudaDriver;

template <typename A, typename B> constexpr bool passAlike() {
  if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>) {
    using To = std::remove_pointer_t<A>;
    if constexpr (!std::is_void_v<To>)
      return sizeof(To) == sizeof(std::remove_pointer_t<B>);
  }
  return sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B>;
}
template <typename... A, typename... B> constexpr bool agree(int (*)(A...), CUresult (*)(B...)) {
  return (passAlike<A, B>() && ...);
}
static_assert(Ours::kCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(Ours::kCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(Ours::kMaxDynamicSharedBytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
"""
    + "\n".join(checks)
)
