//===- CacheLayout.h - Where keys and values lie --------------------------===//
//
// The cache grows by pages of 64 tokens, so what is in use is a prefix of it.
// A page has one piece for each cache and head of keys:
//
//     keys    [head size][64 tokens]   f16
//     values  [64 tokens][head size]   f16
//
// Both products of attention then run along vectors of their results, and
// nothing is summed across lanes.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_QUANT_CACHELAYOUT_H
#define QFUSE_QUANT_CACHELAYOUT_H

#include "qfuse/ABI/Abi.h"

namespace qfuse {

struct CacheLayout {
  static constexpr int64_t kTokens = runtime::kPageTokens;

  int64_t headSize;

  int64_t valuesOffset() const { return 2 * kTokens * headSize; }
  int64_t pieceBytes() const { return 2 * valuesOffset(); }
};

} // namespace qfuse

#endif // QFUSE_QUANT_CACHELAYOUT_H
