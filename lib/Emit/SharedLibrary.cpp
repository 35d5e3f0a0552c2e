//===- SharedLibrary.cpp - Linking and loading, with no tools -------------===//

#include "qfuse/Emit/Backend.h"

#include "lld/Common/Driver.h"
#include "llvm/ObjCopy/ConfigManager.h"
#include "llvm/ObjCopy/ObjCopy.h"
#include "llvm/Object/Binary.h"
#include "llvm/Support/DynamicLibrary.h"

LLD_HAS_DRIVER(elf)
LLD_HAS_DRIVER(wasm)

using namespace qfuse;

Error qfuse::runLinker(ArrayRef<std::string> flags, const char *linker) {
  std::vector<const char *> arguments = {linker, "--threads=1"};
  for (const std::string &flag : flags)
    arguments.push_back(flag.c_str());
  std::string messages;
  llvm::raw_string_ostream log(messages);
  if (lld::lldMain(arguments, log, log,
                   {{lld::Gnu, &lld::elf::link}, {lld::Wasm, &lld::wasm::link}})
          .retCode != 0)
    return fail("cannot link: {0}", StringRef(messages).rtrim());
  return Error::success();
}

Expected<std::string> qfuse::joinObjects(ArrayRef<std::string> objects) {
  QFUSE_ASSIGN(TemporaryFolder folder, TemporaryFolder::create());
  std::string output = folder.locate("joined.o");
  // A later link could drop a group, though its symbols are local by then.
  std::vector<std::string> flags = {"--relocatable", "--force-group-allocation",
                                    "-o", output};
  for (auto [index, object] : llvm::enumerate(objects)) {
    QFUSE_ASSIGN(flags.emplace_back(),
                 folder.write(formatv("{0}.o", index).str(), object));
  }
  QFUSE_TRY(runLinker(flags));
  QFUSE_ASSIGN(auto joined, llvm::object::createBinary(output));
  llvm::objcopy::ConfigManager config;
  config.ELF.LocalizeHidden = true;
  std::string bytes;
  llvm::raw_string_ostream out(bytes);
  QFUSE_TRY(
      llvm::objcopy::executeObjcopyOnBinary(config, *joined.getBinary(), out));
  return bytes;
}

/// Returns the library's path; LLD works only on files.
static Expected<std::string> link(StringRef object, const Platform &platform,
                                  StringRef name,
                                  const TemporaryFolder &folder) {
  QFUSE_ASSIGN(std::string input, folder.write("model.o", object));
  std::string output = folder.locate("model.so");
  // libc's symbols stay undefined, for the program that loads this to supply.
  std::vector<std::string> flags = {"-shared", "--eh-frame-hdr", input, "-o",
                                    output};
  if (!name.empty())
    flags.push_back(("--soname=" + name).str());
  if (platform.getTriple().isAArch64())
    flags.emplace_back("--fix-cortex-a53-843419");
  if (platform.getTriple().isAndroid()) {
    // There a library sees only those that it names, so an empty one of that
    // name stands in for libc.
    QFUSE_ASSIGN(std::string script, folder.write("local", "{ local: *; };"));
    std::string libc = folder.locate("libc.so");
    QFUSE_TRY(runLinker({"-shared", input, "--version-script", script,
                         "--gc-sections", "--soname=libc.so", "-o", libc}));
    flags.insert(flags.end(), {libc, "-z", "max-page-size=16384"});
  }
  QFUSE_TRY(runLinker(flags));
  return output;
}

Expected<std::string> qfuse::linkSharedLibrary(StringRef object,
                                               const Platform &platform,
                                               StringRef name) {
  QFUSE_ASSIGN(TemporaryFolder folder, TemporaryFolder::create());
  QFUSE_ASSIGN(std::string path, link(object, platform, name, folder));
  return readFile(path);
}

Expected<LoadedLibrary> LoadedLibrary::load(StringRef object,
                                            const Platform &platform) {
  QFUSE_ASSIGN(TemporaryFolder folder, TemporaryFolder::create());
  QFUSE_ASSIGN(std::string path, link(object, platform, "", folder));
  std::string problem;
  auto library =
      llvm::sys::DynamicLibrary::getPermanentLibrary(path.c_str(), &problem);
  if (!library.isValid())
    return fail("cannot load the compiled code: {0}\n"
                "note: TMPDIR must be a folder that code may run from",
                problem);
  return LoadedLibrary(library.getOSSpecificHandle());
}

void *LoadedLibrary::find(const Twine &symbol) const {
  return llvm::sys::DynamicLibrary(handle).getAddressOfSymbol(
      symbol.str().c_str());
}
