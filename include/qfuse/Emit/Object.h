//===- Object.h - From the LLVM dialect to an object ----------------------===//

#ifndef QFUSE_EMIT_OBJECT_H
#define QFUSE_EMIT_OBJECT_H

#include "qfuse/Target/Platform.h"
#include "qfuse/Weights/WeightsFile.h"

namespace qfuse {

enum class Emit : uint8_t { Llvm, Assembly, Object };

/// The section that holds the weights' directory, for `qfuse pack`. Mach-O's
/// is in the segment __TEXT.
constexpr StringLiteral kDirectorySection = ".qfuse.directory";
constexpr StringLiteral kMachODirectorySection = "__qfuse_dir";

/// Compiles the kernels that `directory`'s layers use, with their tables and
/// the runtime. The object defines `NAME_module` and the weak C API. For a GPU,
/// the forms that are text hold just the device's code. For WebAssembly, the
/// object is a linked module. Only a language model can have the code for text.
Expected<std::string> emitModel(mlir::ModuleOp module, const Target &target,
                                const Platform &platform,
                                const WeightsDirectory &directory,
                                StringRef name, Emit form,
                                bool hasText = false);

/// Compiles a module as it is, to an object.
Expected<std::string> emitFunctions(mlir::ModuleOp module,
                                    const Platform &platform);

/// The C API, without any module.
std::string makeApiHeader();

/// The stand-alone C header. `fileName` is that of the object or library.
std::string makeHeader(StringRef name, StringRef fileName, const Target &target,
                       const Platform &platform);

/// The ES module that loads `STEM.wasm` and `STEM.qfw`.
std::string makeJavaScript(StringRef stem, const Target &target,
                           const WeightsDirectory &directory);

/// Links one ELF object into a shared library, with LLD in this process. Unless
/// `name` is empty, programs that link with it will look for that file.
Expected<std::string>
linkSharedLibrary(StringRef object, const Platform &platform, StringRef name);

/// Links one object and loads it for the rest of the process.
class LoadedLibrary {
public:
  static Expected<LoadedLibrary> load(StringRef object,
                                      const Platform &platform);

  /// The symbol must exist.
  template <typename Pointer>
  Pointer get(const Twine &symbol) const {
    return reinterpret_cast<Pointer>(find(symbol));
  }

private:
  explicit LoadedLibrary(void *handle) : handle(handle) {}
  void *find(const Twine &symbol) const;

  void *handle;
};

/// Reads the directory back from an object or a shared library.
Expected<WeightsDirectory> readObjectDirectory(StringRef path);

} // namespace qfuse

#endif // QFUSE_EMIT_OBJECT_H
