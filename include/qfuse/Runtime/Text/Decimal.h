//===- Decimal.h - Doubles as Python reads and prints them ----------------===//
//
// libc's conversions depend on the locale, and a browser has none.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_TEXT_DECIMAL_H
#define QFUSE_RUNTIME_TEXT_DECIMAL_H

#include "qfuse/Runtime/Text/Utf8.h"

namespace qfuse::text {

/// What either conversion counts as, in an arena's steps.
constexpr int64_t kDecimalSteps = 1024;

/// The nearest double. Returns false unless all of `text` is a decimal number.
bool parseDouble(Bytes text, double &value);

/// The shortest spelling that reads back as the finite `value`.
void printDouble(double value, Vector<uint8_t> &out);

void printInteger(int64_t value, Vector<uint8_t> &out, int width = 1);

} // namespace qfuse::text

#endif // QFUSE_RUNTIME_TEXT_DECIMAL_H
