//===- Utf8.h - Between bytes and code points -----------------------------===//

#ifndef QFUSE_RUNTIME_TEXT_UTF8_H
#define QFUSE_RUNTIME_TEXT_UTF8_H

#include "qfuse/Runtime/Text/Arena.h"

namespace qfuse::text {

/// A syllable's code follows from its letters: a lead, a vowel and any tail.
namespace hangul {
constexpr uint32_t kSyllable = 0xAC00, kLead = 0x1100, kVowel = 0x1161,
                   kTail = 0x11A7, kLeads = 19, kVowels = 21, kTails = 28;
} // namespace hangul

/// Not owned.
struct Bytes {
  static Bytes of(const char *text) {
    return {reinterpret_cast<const uint8_t *>(text),
            int64_t(__builtin_strlen(text))};
  }
  static Bytes of(const Vector<uint8_t> &bytes) {
    return {bytes.data, bytes.size};
  }
  Bytes slice(int64_t from, int64_t to) const {
    return {data + from, to - from};
  }
  Bytes from(int64_t start) const { return slice(start, size); }
  bool startsWith(Bytes start) const {
    return start.size == 0 ||
           (start.size <= size &&
            __builtin_memcmp(data, start.data, start.size) == 0);
  }
  bool operator==(Bytes other) const {
    return size == other.size && startsWith(other);
  }

  const uint8_t *data = nullptr;
  int64_t size = 0;
};

/// Reads the character at `at`, and moves past it. It stays within the text
/// even if that is not UTF-8.
[[gnu::always_inline]] inline uint32_t readCharacter(Bytes text, int64_t &at) {
  uint32_t code = text.data[at++];
  if (code < 0xC0)
    return code;
  int more = code < 0xE0 ? 1 : code < 0xF0 ? 2 : 3;
  code &= 0x3F >> more;
  for (; more > 0 && at < text.size; --more)
    code = code << 6 | (text.data[at++] & 0x3F);
  return code;
}

/// Where the character that ends at `end` starts.
inline int64_t stepBack(Bytes text, int64_t end) {
  do
    --end;
  while (end > 0 && (text.data[end] & 0xC0) == 0x80);
  return end;
}

void appendCharacter(Vector<uint8_t> &out, uint32_t code);
/// The bytes with a zero after them, which the size does not count.
const char *terminate(Vector<uint8_t> &text);

/// What a text that is not empty starts with.
struct Sequence {
  enum : uint8_t { Whole, Unfinished, Invalid } state;
  /// An invalid one is the bytes that one U+FFFD stands for.
  int size;
};
Sequence checkSequence(Bytes text);

/// The place of the first byte that is no part of a character, or -1.
int64_t findInvalidByte(Bytes text);

} // namespace qfuse::text

#endif // QFUSE_RUNTIME_TEXT_UTF8_H
