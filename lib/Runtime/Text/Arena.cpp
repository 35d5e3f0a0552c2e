//===- Arena.cpp - Bounded memory and work for one call -------------------===//

#include "qfuse/Runtime/Text/Arena.h"

namespace qfuse::text {

using runtime::Pages;

Arena::~Arena() {
  while (block.data) {
    Pages last = block;
    block = *reinterpret_cast<Pages *>(last.data);
    releasePages(last);
  }
}

void *Arena::allocate(int64_t bytes) {
  constexpr int64_t kLinkBytes = 16, kSmallestBlock = 64 << 10,
                    kLargestSpare = 4 << 20;
  bytes = (bytes + 7) / 8 * 8;
  bytesLeft -= bytes;
  if (problem || bytesLeft < 0) {
    fail("it takes too much memory");
    return nullptr;
  }
  if (bytes > end - next) {
    int64_t spare = block.size < kLargestSpare ? block.size : kLargestSpare;
    Pages fresh = runtime::allocatePages(kSmallestBlock + bytes + spare);
    if (!fresh.data) {
      isOutOfMemory = true;
      fail("out of memory");
      return nullptr;
    }
    *reinterpret_cast<Pages *>(fresh.data) = block;
    block = fresh;
    next = fresh.data + kLinkBytes;
    end = fresh.data + fresh.size;
  }
  next += bytes;
  return next - bytes;
}

bool Arena::fail(const char *reason) {
  if (!problem)
    problem = reason;
  stepsLeft = -1;
  return false;
}

void Arena::forgetFailure() {
  problem = nullptr;
  isOutOfMemory = false;
  stepsLeft = kUnbounded;
}

} // namespace qfuse::text
