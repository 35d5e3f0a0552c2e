//===- Transcript.h - A chat's messages -----------------------------------===//

#ifndef QFUSE_RUNTIME_TEXT_TRANSCRIPT_H
#define QFUSE_RUNTIME_TEXT_TRANSCRIPT_H

#include "qfuse/Runtime/Text/Calls.h"

namespace qfuse::text {

/// A turn starts with a user's message. What precedes the first turn, such as a
/// system prompt, is never dropped.
class Transcript {
public:
  Transcript(Arena &arena, const Tables &tables)
      : tables(tables), json(arena), messages(arena) {}

  /// Its texts may hold kOwnMark.
  void add(Bytes role, Bytes content, Bytes thought = {});
  qfuse_status replace(Bytes list);
  void takeBack();
  int64_t countTurns() const;
  void dropTurns(int64_t count);

  /// The tokens of the prompt, without so many of the oldest turns.
  qfuse_status encode(int64_t skipped, Bytes variables, bool startsAnswer,
                      Vector<int32_t> &tokens) const;

private:
  struct Message {
    int64_t start;
    /// A ChatTables::Role, or 0.
    uint8_t role;
  };
  int64_t findTurn(int64_t number) const;
  int64_t locate(int64_t index) const {
    return index < messages.size ? messages[index].start : json.size;
  }
  void write(const char *text);
  void writeString(Bytes text);

  const Tables &tables;
  /// Each message is an object, with a comma before it.
  Vector<uint8_t> json;
  Vector<Message> messages;
};

} // namespace qfuse::text

#endif // QFUSE_RUNTIME_TEXT_TRANSCRIPT_H
