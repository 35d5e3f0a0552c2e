//===- Apple.h - Asking Apple's kernel ------------------------------------===//

#ifndef QFUSE_RUNTIME_APPLE_H
#define QFUSE_RUNTIME_APPLE_H

#include <stdint.h> // NOLINT(modernize-deprecated-headers): freestanding.

namespace qfuse::runtime {

/// The value of an integer sysctl; 0 if there is none of that name.
int32_t readSysctl(const char *name);

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_APPLE_H
