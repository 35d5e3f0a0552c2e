//===- Answer.h - Sorting a model's text as it comes ----------------------===//

#ifndef QFUSE_RUNTIME_TEXT_ANSWER_H
#define QFUSE_RUNTIME_TEXT_ANSWER_H

#include "qfuse/Runtime/Text/Stream.h"

namespace qfuse::text {

/// Holds back what may be the start of a tag or of a stop string, and shows the
/// rest as thought or as answer.
class Answer {
public:
  Answer(Arena &arena, const Tables &tables)
      : thought(arena), text(arena), tables(tables), held(arena),
        controls(arena) {}

  /// A prompt may have opened the thought already.
  void start(const Vector<int32_t> &prompt);
  /// Returns whether a stop string has come. A zero ends each of the `stops`.
  bool push(int32_t token, Bytes stops);
  /// Shows all that is held back.
  void finish();
  /// `text`, with kOwnMark around each control token.
  void markControls(Vector<uint8_t> &out) const;

  /// All that has been shown.
  Vector<uint8_t> thought, text;

private:
  enum class Part : uint8_t { Undecided, Thought, Text };
  Bytes readTag(Text tag) const { return Bytes::of(tables.readString(tag)); }
  void show(int64_t size, Vector<uint8_t> *out);
  void skipSpaces();
  bool showThought();

  const Tables &tables;
  Stream stream;
  Part part = Part::Text;
  /// Whether the spaces after a tag have yet to end.
  bool followsTag = false;
  Vector<uint8_t> held;
  /// The bytes that have left `held`, and the first of them that is in `text`.
  int64_t passed = 0, textStart = 0;
  /// Where each control token starts and ends, among all bytes.
  Vector<int64_t> controls;
};

} // namespace qfuse::text

#endif // QFUSE_RUNTIME_TEXT_ANSWER_H
