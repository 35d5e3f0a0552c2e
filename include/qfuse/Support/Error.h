//===- Error.h - Errors, warnings and notes -------------------------------===//
//
// Bad input becomes an llvm::Error whose text names the file and the key or
// tensor. A line of it that starts with "note: " gives the remedy.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_SUPPORT_ERROR_H
#define QFUSE_SUPPORT_ERROR_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

#include <string>

namespace qfuse {

using llvm::ArrayRef;
using llvm::Error;
using llvm::Expected;
using llvm::formatv;
using llvm::MutableArrayRef;
using llvm::raw_ostream;
using llvm::SmallVector;
using llvm::StringLiteral;
using llvm::StringRef;
using llvm::Twine;
using mlir::function_ref;

/// An error with a formatv message.
template <typename... Args>
Error fail(const char *format, Args &&...args) {
  return llvm::createStringError(
      formatv(format, std::forward<Args>(args)...).str());
}

/// Where diagnostics go. Control characters from the input are escaped.
class Log {
public:
  explicit Log(raw_ostream &stream) : stream(stream) {}

  void error(const Twine &text) { print("error: ", text); }
  void warning(const Twine &text) { print("warning: ", text); }
  void note(const Twine &text) { print("note: ", text); }

private:
  void print(StringRef label, const Twine &text);

  raw_ostream &stream;
};

} // namespace qfuse

/// Returns the error of `call`, if any, from the enclosing function.
#define QFUSE_TRY(call)                                                        \
  do {                                                                         \
    if (llvm::Error qfuseError = (call))                                       \
      return qfuseError;                                                       \
  } while (false)

/// Assigns the value of an Expected to `target`, or returns its error.
#define QFUSE_ASSIGN(target, call) QFUSE_ASSIGN_AT(target, call, __LINE__)
#define QFUSE_ASSIGN_AT(target, call, line) QFUSE_ASSIGN_VIA(target, call, line)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define QFUSE_ASSIGN_VIA(target, call, line)                                   \
  auto expected##line = (call);                                                \
  if (!expected##line)                                                         \
    return expected##line.takeError();                                         \
  target = std::move(*expected##line)
// NOLINTEND(bugprone-macro-parentheses)

#endif // QFUSE_SUPPORT_ERROR_H
