//===- Embedded.h - Files that the compiler carries -----------------------===//
//
// The build defines these. Each returns nothing for a name that it lacks.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_SUPPORT_EMBEDDED_H
#define QFUSE_SUPPORT_EMBEDDED_H

#include <string_view>

namespace qfuse {

/// "Api.h" or a later part of it; the runtime's bitcode: "TRIPLE-cpu.bc", or
/// with cuda, vulkan or text; "TRIPLE-text.elf", which is empty unless the
/// build compiled that bitcode; or WebAssembly's "Module.js" and "Module.d.ts".
std::string_view getRuntimeFile(std::string_view name);

/// "Unicode.json".
std::string_view getUnicodeFile(std::string_view name);

/// A source file from Measure/Programs, or the simulator's library.
std::string_view getProgramFile(std::string_view name);

/// "Plan.html" or "Compare.html".
std::string_view getPageFile(std::string_view name);

} // namespace qfuse

#endif // QFUSE_SUPPORT_EMBEDDED_H
