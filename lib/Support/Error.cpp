//===- Error.cpp - Errors, warnings and notes -----------------------------===//

#include "qfuse/Support/Error.h"

#include "qfuse/Support/Text.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

void Log::print(StringRef label, const Twine &text) {
  std::string whole = text.str();
  for (StringRef line : llvm::split(whole, "\nnote: "))
    stream << std::exchange(label, "note: ") << printable(line) << "\n";
}
