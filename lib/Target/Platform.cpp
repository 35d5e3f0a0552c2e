//===- Platform.cpp - The systems that objects are written for ------------===//

#include "qfuse/Target/Platform.h"

#include "qfuse/Target/GPU/Gpu.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;
using llvm::Triple;

// Android has had thread-local storage without a support library since API
// level 29, and has devices with pages of 16 KiB.
static constexpr StringRef kAndroidFlags = "-lm -Wl,-z,max-page-size=16384";
static constexpr StringRef kAppleFlags = "-mmacosx-version-min=14.4";

static constexpr Platform kPlatforms[] = {
    {"x86_64-unknown-linux-gnu", "cc", "-lm -lpthread"},
    {"aarch64-unknown-linux-gnu", "cc", "-lm -lpthread"},
    {"x86_64-unknown-linux-android29", "x86_64-linux-android29-clang",
     kAndroidFlags},
    {"aarch64-unknown-linux-android29", "aarch64-linux-android29-clang",
     kAndroidFlags},
    {"x86_64-apple-macosx14.4.0", "cc -arch x86_64", kAppleFlags},
    {"arm64-apple-macosx14.4.0", "cc -arch arm64", kAppleFlags},
    {"x86_64-w64-windows-gnu", "x86_64-w64-mingw32-gcc", "-lsynchronization"},
    {"x86_64-pc-windows-msvc", "cl", "synchronization.lib"},
    {"wasm32-unknown-unknown"},
};

/// Whether one object serves both triples, ignoring their versions.
static bool isSameSystem(const Triple &ours, const Triple &given) {
  if (given.getArch() != ours.getArch() ||
      given.getSubArch() != ours.getSubArch() ||
      given.getObjectFormat() != ours.getObjectFormat())
    return false;
  if (ours.isMacOSX())
    return given.isMacOSX();
  Triple::EnvironmentType environment = given.getEnvironment();
  if (given.isOSLinux() &&
      (!given.hasEnvironment() || environment == Triple::Musl))
    environment = Triple::GNU;
  return given.getOS() == ours.getOS() && environment == ours.getEnvironment();
}

/// The system's version; empty if the triple names none.
static llvm::VersionTuple getVersion(const Triple &triple) {
  llvm::VersionTuple version;
  if (triple.isAndroid())
    version = triple.getEnvironmentVersion();
  else if (triple.isMacOSX() && !triple.getOSVersion().empty())
    triple.getMacOSXVersion(version);
  // Darwin's minor version, which LLVM drops, counts as macOS's does.
  if (triple.getOS() == Triple::Darwin && !version.empty())
    version = llvm::VersionTuple(version.getMajor(),
                                 triple.getOSVersion().getMinor().value_or(0));
  return version;
}

Expected<const Platform *> Platform::parse(StringRef text) {
  Triple given(Triple::normalize(text));
  SmallVector<StringRef> known;
  for (const Platform &platform : kPlatforms) {
    known.push_back(platform.triple);
    if (!isSameSystem(platform.getTriple(), given))
      continue;
    llvm::VersionTuple version = getVersion(given);
    if (!version.empty() && version < getVersion(platform.getTriple()))
      return fail("'{0}' is too old: the runtime needs {1} or later", text,
                  platform.triple);
    return &platform;
  }
  return fail("no runtime for the triple '{0}'\nnote: the triples are {1}",
              text, llvm::join(known, ", "));
}

const Platform &Platform::getUsual(const CpuFamily &family) {
  return *llvm::find_if(kPlatforms, [&](const Platform &platform) {
    return platform.getTriple().getArch() == family.arch;
  });
}

Expected<const Platform *> Platform::of(mlir::ModuleOp module,
                                        const Target &target) {
  mlir::StringAttr name =
      getDialect(module).getTripleAttrHelper().getAttr(module);
  if (!name)
    return &getUsual(*target.family);
  QFUSE_ASSIGN(const Platform *platform, parse(name));
  QFUSE_TRY(platform->check(target));
  return platform;
}

const CpuFamily &Platform::getFamily() const {
  return **llvm::find_if(getCpuFamilies(), [&](const CpuFamily *family) {
    return family->arch == getTriple().getArch();
  });
}

bool Platform::isHost() const {
  return getFamily().isHost() && this == &getUsual(getFamily());
}

Error Platform::check(const Target &target) const {
  if (target.gpu && !target.gpu->isVulkan() && this != &getUsual(getFamily()))
    return fail("{0} objects are for Linux, and not for {1}", target.name(),
                triple);
  if (target.gpu && isWasm())
    return fail("{0} code cannot run on {1}", target.name(), triple);
  if (target.gpu || target.family == &getFamily())
    return Error::success();
  return fail("{0} code cannot run on {1}\nnote: its target is {2}, or one of "
              "that family's variants",
              target.name(), triple, getFamily().name);
}

std::string Platform::getLinkLine(StringRef inputs,
                                  const Target &target) const {
  // Before glibc 2.34, dlopen was in a library of its own.
  return llvm::join_items(' ', compiler, inputs, linkFlags) +
         (target.gpu && getTriple().isOSLinux() ? " -ldl" : "");
}
