//===- Text.h - Compiling a checkpoint's text -----------------------------===//

#ifndef QFUSE_TEXT_TEXT_H
#define QFUSE_TEXT_TEXT_H

#include "qfuse/Checkpoint/Json.h"

namespace qfuse::text {

/// Where a tokenizer, a chat template and defaults for sampling may be.
struct Origin {
  /// A GGUF file's keys; or else the first of the folders that has a tokenizer.
  const SortedJson *metadata = nullptr;
  std::vector<std::string> folders;
  /// What warnings name.
  std::string path;
  /// An embedder's missing template is worth no note.
  bool expectsChat = true;
};

/// The tables of ABI/TextTables.h. Compiling a model does not depend on them,
/// so a part that is broken or not supported is a warning. The tables then hold
/// the reason in its place.
std::string compileText(const Origin &origin, ArrayRef<int32_t> stopTokens,
                        int64_t vocabulary, Log &log);

struct Tokenized {
  /// What the tokenizer puts before a whole text, and the text's own tokens.
  std::vector<int32_t> before, tokens;
};
/// Reads a text file as plain text.
Expected<Tokenized> tokenizeFile(const Origin &origin, StringRef file);

} // namespace qfuse::text

#endif // QFUSE_TEXT_TEXT_H
