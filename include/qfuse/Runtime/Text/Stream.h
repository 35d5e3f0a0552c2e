//===- Stream.h - From tokens to text, as they come -----------------------===//

#ifndef QFUSE_RUNTIME_TEXT_STREAM_H
#define QFUSE_RUNTIME_TEXT_STREAM_H

#include "qfuse/Runtime/Text/Tables.h"

namespace qfuse::text {

class Stream {
public:
  /// Appends the characters that the token completes. One that the tokenizer
  /// lacks, as in a padded vocabulary, has no text.
  void push(const Tables &tables, int32_t token, Vector<uint8_t> &out);
  /// Gives up on a character that is not whole.
  void flush(Vector<uint8_t> &out);

  /// Some tokenizers drop a space at the start of a text.
  bool isFirst = true;

private:
  uint8_t held[4] = {};
  int heldCount = 0;
};

struct Stop {
  /// Takes one more string into account.
  void seek(Bytes text, Bytes string);

  /// The bytes before the first string, or before what may become one.
  int64_t shown;
  bool isFound = false;
};

} // namespace qfuse::text

#endif // QFUSE_RUNTIME_TEXT_STREAM_H
