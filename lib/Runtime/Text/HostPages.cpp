//===- HostPages.cpp - Memory for the compiler's own readers --------------===//
//
// The compiler runs the same readers as an object, to try a template and to
// tokenize a calibration text.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/System.h"

#include <cstdlib>

using namespace qfuse;

runtime::Pages runtime::allocatePages(uint64_t size) {
  void *data = std::calloc(size, 1);
  return {static_cast<uint8_t *>(data), data ? size : 0};
}

void runtime::releasePages(Pages pages) { std::free(pages.data); }
