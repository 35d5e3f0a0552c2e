//===- Stream.cpp - From tokens to text, as they come ---------------------===//

#include "qfuse/Runtime/Text/Stream.h"

namespace qfuse::text {

void Stream::flush(Vector<uint8_t> &out) {
  if (heldCount > 0)
    appendCharacter(out, 0xFFFD);
  heldCount = 0;
}

void Stream::push(const Tables &tables, int32_t token, Vector<uint8_t> &out) {
  const TokenizerTables &own = tables.root.tokenizer;
  Bytes bytes = tables.read(tables.view(
      isFirst && own.firstTexts.count > 0 ? own.firstTexts : own.texts)[token]);
  isFirst = false;
  for (int64_t at = 0; at < bytes.size; ++at) {
    held[heldCount++] = bytes.data[at];
    Sequence sequence = checkSequence({held, heldCount});
    if (sequence.state == Sequence::Whole) {
      out.append(held, heldCount);
      heldCount = 0;
    } else if (sequence.state == Sequence::Invalid) {
      at -= heldCount - sequence.size; // The last byte may start another.
      flush(out);
    }
  }
}

void Stop::seek(Bytes text, Bytes string) {
  for (int64_t at = 0; string.size > 0 && at < text.size; ++at) {
    if (text.from(at).startsWith(string)) {
      shown = isFound && shown < at ? shown : at;
      isFound = true;
      return;
    }
    if (!isFound && at < shown && string.startsWith(text.from(at)))
      shown = at;
  }
}

} // namespace qfuse::text
