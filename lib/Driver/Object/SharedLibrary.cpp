//===- SharedLibrary.cpp - Linking and loading, with no tools -------------===//

#include "qfuse/Driver/Object/Object.h"

#include "lld/Common/Driver.h"
#include "llvm/Support/DynamicLibrary.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"

LLD_HAS_DRIVER(elf)

using namespace qfuse;

/// Calls `use` with the path of a temporary library; LLD works only on files.
static Error withLinked(StringRef object,
                        function_ref<Error(const char *)> use) {
  llvm::SmallString<128> input;
  if (std::error_code code =
          llvm::sys::fs::createTemporaryFile("qfuse", "o", input))
    return fail("cannot make a temporary file: {0}", code.message());
  std::string output = (input + ".so").str();
  llvm::FileRemover removeInput(input), removeOutput(output);
  OutputFiles files;
  QFUSE_TRY(files.write(input, object));
  QFUSE_TRY(files.commit());

  // libc's symbols stay undefined, for the program that loads this to supply.
  std::string messages;
  llvm::raw_string_ostream log(messages);
  lld::Result result =
      lld::lldMain({"ld.lld", "-shared", "--eh-frame-hdr", "--threads=1",
                    input.c_str(), "-o", output.c_str()},
                   log, log, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0)
    return fail("cannot link a shared library: {0}",
                StringRef(messages).rtrim());
  return use(output.c_str());
}

Expected<std::string> qfuse::linkSharedLibrary(StringRef object) {
  std::string library;
  QFUSE_TRY(withLinked(object, [&](const char *path) -> Error {
    QFUSE_ASSIGN(std::shared_ptr<InputFile> file, InputFile::open(path));
    QFUSE_ASSIGN(library, file->readString(0, file->size));
    return Error::success();
  }));
  return library;
}

Expected<LoadedLibrary> LoadedLibrary::load(StringRef object) {
  void *handle = nullptr;
  QFUSE_TRY(withLinked(object, [&](const char *path) -> Error {
    std::string problem;
    auto library =
        llvm::sys::DynamicLibrary::getPermanentLibrary(path, &problem);
    handle = library.getOSSpecificHandle();
    if (library.isValid())
      return Error::success();
    return fail("cannot load the compiled code: {0}\n"
                "note: TMPDIR must be a folder that code may run from",
                problem);
  }));
  return LoadedLibrary(handle);
}

void *LoadedLibrary::find(const Twine &symbol) const {
  return llvm::sys::DynamicLibrary(handle).getAddressOfSymbol(
      symbol.str().c_str());
}
