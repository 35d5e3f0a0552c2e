//===- CacheLayout.h - Where keys and values lie --------------------------===//
//
// A page holds 64 tokens. It has one piece for each cache and head of keys:
//
//     keys    [head size][64 tokens]   f16 or int8
//     values  [64 tokens][head size]   f16 or int8, unless the cache is latent
//     scales  [keys, values][64 tokens]   f32, only with int8
//
// A local cache may have f32 in their place.
//
// Both products of attention then run along vectors of their results, and
// nothing is summed across lanes. Each token has scales of its own, so a write
// never changes an earlier token.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_ABI_CACHELAYOUT_H
#define QFUSE_ABI_CACHELAYOUT_H

#include <stdint.h> // NOLINT(modernize-deprecated-headers): freestanding.

namespace qfuse::runtime {

/// The unit in which a context grows, and in which contexts share memory.
constexpr int64_t kPageTokens = 64;

struct CacheLayout {
  int64_t headSize, elementBytes;
  /// Of a stored value: `headSize`, or 0 in a latent cache.
  int64_t valueSize;

  bool operator==(const CacheLayout &) const = default;
  bool hasScales() const { return elementBytes == 1; }
  int64_t valuesOffset() const { return elementBytes * kPageTokens * headSize; }
  int64_t keyScalesOffset() const {
    return elementBytes * kPageTokens * (headSize + valueSize);
  }
  int64_t valueScalesOffset() const {
    return keyScalesOffset() + 4 * kPageTokens;
  }
  int64_t pieceBytes() const {
    return keyScalesOffset() + (hasScales() ? 8 * kPageTokens : 0);
  }
};

/// The caches that have one window and one layout. They share their pages, so a
/// sliding group can free a page that the other groups still need.
struct PageGroup {
  CacheLayout layout;
  /// How many tokens each one sees; INT32_MAX for all.
  int64_t window;
  int64_t pieces;

  int64_t pageBytes() const { return pieces * layout.pieceBytes(); }
};

} // namespace qfuse::runtime

#endif // QFUSE_ABI_CACHELAYOUT_H
