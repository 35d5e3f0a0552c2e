//===- Pattern.h - A tokenizer's regular expressions ----------------------===//
//
// The syntax is Oniguruma's, which `tokenizers` uses, as far as a DFA can
// follow it. `\p{NAME}` also takes the other sets of Unicode.json.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_TEXT_PATTERN_H
#define QFUSE_TEXT_PATTERN_H

#include "qfuse/Text/TableWriter.h"

namespace qfuse::text {

/// A nondeterministic automaton. The text matches once it runs past its end.
struct Pattern {
  static Expected<Pattern> parse(StringRef source);
  /// A pattern's source that matches just this text.
  static std::string quote(StringRef text);

  struct Node {
    enum : uint8_t {
      /// Takes a character of that set.
      Take,
      /// Goes on unless the next character is of that set.
      Forbid,
      /// Goes on if there is a next character.
      NeedMore,
      /// Tries `first`, and then `second`. Both count from this node.
      Fork
    } kind;
    int32_t first = 0, second = 0;
  };
  std::vector<Node> nodes;
  std::vector<CodeSet> sets;
};

Expected<Dfa> addDfa(TableWriter &writer, StringRef source);

} // namespace qfuse::text

#endif // QFUSE_TEXT_PATTERN_H
