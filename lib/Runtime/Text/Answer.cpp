//===- Answer.cpp - Sorting a model's text as it comes --------------------===//

#include "qfuse/Runtime/Text/Answer.h"

#include "qfuse/Runtime/Text/Values.h"

namespace qfuse::text {

static bool isPadding(uint8_t byte) { return byte == ' ' || byte == '\n'; }

void Answer::start(const Vector<int32_t> &prompt) {
  constexpr int64_t kLastTokens = 16;
  Bytes tag = readTag(tables.root.chat.thoughtStart);
  stream = {};
  held.size = 0;
  for (int64_t index = prompt.size > kLastTokens ? prompt.size - kLastTokens
                                                 : 0;
       index < prompt.size; ++index)
    stream.push(tables, prompt[index], held);
  while (held.size > 0 && isPadding(held[held.size - 1]))
    --held.size;
  bool isOpen = held.size >= tag.size &&
                Bytes::of(held).from(held.size - tag.size) == tag;
  part = tag.size == 0 ? Part::Text : isOpen ? Part::Thought : Part::Undecided;
  followsTag = part == Part::Thought;
  stream = {};
  thought.size = text.size = held.size = controls.size = passed = 0;
}

/// With no `out`, the bytes are dropped.
void Answer::show(int64_t size, Vector<uint8_t> *out) {
  if (out == &text && text.size == 0)
    textStart = passed;
  if (out)
    out->append(held.data, size);
  held.erase(0, size);
  passed += size;
}

void Answer::skipSpaces() {
  while (followsTag && held.size > 0) {
    followsTag = isPadding(held[0]);
    show(followsTag, nullptr);
  }
}

/// Returns whether the thought is over, or there is none.
bool Answer::showThought() {
  const ChatTables &chat = tables.root.chat;
  if (part == Part::Undecided) {
    int64_t spaces = 0;
    while (spaces < held.size && isPadding(held[spaces]))
      ++spaces;
    Bytes rest = Bytes::of(held).from(spaces), tag = readTag(chat.thoughtStart);
    followsTag = rest.startsWith(tag);
    if (followsTag) {
      show(spaces + tag.size, nullptr);
      part = Part::Thought;
    } else if (!tag.startsWith(rest)) {
      part = Part::Text;
    }
  }
  if (part != Part::Thought)
    return part == Part::Text;
  skipSpaces();
  Bytes tag = readTag(chat.thoughtEnd);
  Stop end = {held.size};
  end.seek(Bytes::of(held), tag);
  int64_t size = end.shown;
  while (size > 0 && isPadding(held[size - 1]))
    --size;
  show(size, &thought);
  if (!end.isFound)
    return false;
  show(end.shown - size + tag.size, nullptr);
  part = Part::Text;
  followsTag = true;
  return true;
}

bool Answer::push(int32_t token, Bytes stops) {
  uint8_t flags = tables.view(tables.root.tokenizer.flags)[token];
  if (flags & kSilent)
    return false;
  if (flags & kControl) {
    stream.flush(held);
    controls.push(passed + held.size);
  }
  stream.push(tables, token, held);
  if (flags & kControl)
    controls.push(passed + held.size);
  if (!showThought())
    return false;
  skipSpaces();
  Stop stop = {held.size};
  for (int64_t at = 0; at < stops.size; ++at) {
    Bytes string = Bytes::of(reinterpret_cast<const char *>(stops.data + at));
    stop.seek(Bytes::of(held), string);
    at += string.size;
  }
  show(stop.shown, &text);
  if (stop.isFound) {
    held.size = 0;
    stream = {};
  }
  return stop.isFound;
}

void Answer::finish() {
  stream.flush(held);
  show(held.size, part == Part::Thought ? &thought : &text);
}

void Answer::markControls(Vector<uint8_t> &out) const {
  int64_t done = 0;
  for (int64_t index = 0; index + 1 < controls.size; index += 2) {
    int64_t from = controls[index] - textStart,
            to = controls[index + 1] - textStart;
    if (from < done || to > text.size)
      continue;
    out.append(text.data + done, from - done);
    out.push(kOwnMark);
    out.append(text.data + from, to - from);
    out.push(kOwnMark);
    done = to;
  }
  out.append(text.data + done, text.size - done);
}

} // namespace qfuse::text
