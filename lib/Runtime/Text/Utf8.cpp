//===- Utf8.cpp - Between bytes and code points ---------------------------===//

#include "qfuse/Runtime/Text/Utf8.h"

namespace qfuse::text {

void appendCharacter(Vector<uint8_t> &out, uint32_t code) {
  if (code < 0x80)
    return out.push(code);
  int more = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out.push(uint8_t(0xFF80 >> more | code >> 6 * more));
  while (more-- > 0)
    out.push(0x80 | (code >> 6 * more & 0x3F));
}

const char *terminate(Vector<uint8_t> &text) {
  if (!text.reserve(text.size + 1))
    return "";
  text[text.size] = 0;
  return reinterpret_cast<const char *>(text.data);
}

Sequence checkSequence(Bytes text) {
  uint8_t lead = text.data[0];
  if (lead < 0xC2 || lead > 0xF4)
    return {lead < 0x80 ? Sequence::Whole : Sequence::Invalid, 1};
  int size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte rules out long spellings, surrogates and too high codes.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (int at = 1; at < size; ++at, low = 0x80, high = 0xBF) {
    if (at == text.size)
      return {Sequence::Unfinished, at};
    if (text.data[at] < low || text.data[at] > high)
      return {Sequence::Invalid, at};
  }
  return {Sequence::Whole, size};
}

int64_t findInvalidByte(Bytes text) {
  for (int64_t at = 0; at < text.size; ++at) {
    if (text.data[at] < 0x80)
      continue;
    Sequence next = checkSequence(text.from(at));
    if (next.state != Sequence::Whole)
      return at;
    at += next.size - 1;
  }
  return -1;
}

} // namespace qfuse::text
