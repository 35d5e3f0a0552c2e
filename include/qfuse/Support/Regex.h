//===- Regex.h - PCRE2 regular expressions --------------------------------===//

#ifndef QFUSE_SUPPORT_REGEX_H
#define QFUSE_SUPPORT_REGEX_H

#include "qfuse/Support/Error.h"

#include <memory>

namespace qfuse {

/// Configs hold Python regular expressions, whose look-arounds and classes
/// llvm::Regex lacks.
class Regex {
public:
  static Expected<Regex> compile(StringRef text);

  /// Whether one of qfuse's own patterns, which must be valid, matches anywhere
  /// in `subject`. Each is compiled once. A search that gives up is no match.
  static bool matchesBuiltIn(StringRef pattern, StringRef subject);

  /// A pattern that matches `text` literally.
  static std::string quote(StringRef text);

  /// Whether the pattern matches anywhere in `subject`. Fails if that takes
  /// over kMaxSearchSteps. Adds its steps to `*totalSteps`.
  Expected<bool> search(StringRef subject, int64_t *totalSteps = nullptr) const;

private:
  struct Compiled;
  explicit Regex(std::shared_ptr<Compiled> compiled)
      : compiled(std::move(compiled)) {}

  std::shared_ptr<Compiled> compiled;
};

} // namespace qfuse

#endif // QFUSE_SUPPORT_REGEX_H
