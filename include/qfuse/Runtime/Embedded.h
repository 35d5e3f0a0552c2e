//===- Embedded.h - The runtime as the compiler carries it ----------------===//

#ifndef QFUSE_RUNTIME_EMBEDDED_H
#define QFUSE_RUNTIME_EMBEDDED_H

#include <string_view>

namespace qfuse {

std::string_view getRuntimeBitcode();

/// The text of Api.h.
std::string_view getApiText();

} // namespace qfuse

#endif // QFUSE_RUNTIME_EMBEDDED_H
