//===- Checksum.h - The checksum of a region of weights -------------------===//
//
// It is the sum of the hashes of the region's pieces, so that threads can share
// the work. Each piece's number seeds its hash, so that their order counts.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_ABI_CHECKSUM_H
#define QFUSE_ABI_CHECKSUM_H

#include <stdint.h> // NOLINT(modernize-deprecated-headers): freestanding.

namespace qfuse::runtime {

constexpr int64_t kChecksumPieceBytes = 256 << 10;

/// XXH64, for a `size` that is a multiple of 32 and not 0.
inline uint64_t hashPiece(const uint8_t *data, int64_t size, uint64_t seed) {
  constexpr uint64_t kPrime1 = 0x9E3779B185EBCA87, kPrime2 = 0xC2B2AE3D27D4EB4F,
                     kPrime3 = 0x165667B19E3779F9, kPrime4 = 0x85EBCA77C2B2AE63;
  auto rotate = [](uint64_t x, int bits) {
    return x << bits | x >> (64 - bits);
  };
  auto mix = [&](uint64_t lane, uint64_t word) {
    return rotate(lane + word * kPrime2, 31) * kPrime1;
  };
  uint64_t lanes[] = {seed + kPrime1 + kPrime2, seed + kPrime2, seed,
                      seed - kPrime1};
  for (const uint8_t *end = data + size; data < end;) {
    for (uint64_t &lane : lanes) {
      uint64_t word = 0;
      __builtin_memcpy(&word, data, sizeof(word));
      lane = mix(lane, word);
      data += sizeof(word);
    }
  }
  uint64_t hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) +
                  rotate(lanes[2], 12) + rotate(lanes[3], 18);
  for (uint64_t lane : lanes)
    hash = (hash ^ mix(0, lane)) * kPrime1 + kPrime4;
  hash += size;
  hash = (hash ^ hash >> 33) * kPrime2;
  hash = (hash ^ hash >> 29) * kPrime3;
  return hash ^ hash >> 32;
}

/// What `size` bytes add to their region's checksum, if they start at its piece
/// number `piece`.
inline uint64_t sumPieces(const uint8_t *data, int64_t size,
                          int64_t piece = 0) {
  uint64_t sum = 0;
  for (int64_t at = 0; at < size; at += kChecksumPieceBytes)
    sum += hashPiece(data + at,
                     size - at < kChecksumPieceBytes ? size - at
                                                     : kChecksumPieceBytes,
                     piece++);
  return sum;
}

} // namespace qfuse::runtime

#endif // QFUSE_ABI_CHECKSUM_H
