//===- Authorship.cpp - Telling qfuse's files from a user's ---------------===//

#include "qfuse/Support/Authorship.h"

#include "qfuse/ABI/Abi.h"
#include "llvm/Object/ELFObjectFile.h"
#include "llvm/Support/Regex.h"

using namespace qfuse;
namespace object = llvm::object;

/// A library that a user linked from our object exports symbols of theirs too.
static bool definesOwnSymbols(const object::ObjectFile &file) {
  const auto *elf = llvm::dyn_cast<object::ELFObjectFileBase>(&file);
  bool isLinked = !file.isRelocatableObject(), hasOwn = false;
  if (isLinked && (!elf || llvm::cantFail(file.getStartAddress()) != 0))
    return false;
  for (object::SymbolRef symbol :
       isLinked ? object::ObjectFile::symbol_iterator_range(
                      elf->getDynamicSymbolIterators())
                : file.symbols()) {
    uint32_t flags = llvm::expectedToOptional(symbol.getFlags()).value_or(0);
    StringRef name = llvm::expectedToOptional(symbol.getName()).value_or("");
    if (!(flags & object::SymbolRef::SF_Global) ||
        (flags & object::SymbolRef::SF_Undefined))
      continue;
    if (name.ltrim('_').starts_with("qfuse_"))
      hasOwn = true;
    else if (isLinked && !name.ends_with("_module"))
      return false;
  }
  return hasOwn;
}

Authorship qfuse::findAuthorship(StringRef path) {
  auto buffer = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                            /*RequiresNullTerminator=*/false);
  if (!buffer)
    return Authorship::Foreign;
  StringRef start = (*buffer)->getBuffer().take_front(4096);
  auto startsWith = [](StringRef text, const Twine &pattern) {
    return llvm::Regex(("^" + pattern).str()).match(text);
  };
  std::string member = formatv(R"([{{][[:space:]]*"{0}": ?"{1}")",
                               kGeneratorKey, kGeneratorName);
  if (startsWith(start, member))
    return Authorship::Report;

  auto code = llvm::expectedToOptional(
      object::ObjectFile::createObjectFile((*buffer)->getMemBufferRef()));
  bool isOwn =
      (code && definesOwnSymbols(**code)) ||
      start.starts_with({runtime::kWeightsMagic, 8}) ||
      (code && (*code)->isWasm() &&
       start.take_front(32).contains(".qfuse.directory")) ||
      startsWith(start.substr(8), R"([{]"__metadata__":)" + member) ||
      startsWith(start,
                 "(<!DOCTYPE html>\n)?(/[*/]|[#;]|<!--) " + kGeneratedMark) ||
      // Ninja takes no comment in a depfile. Others indent by one space.
      startsWith(start, "/[^\n]*: \\\\\n  /");
  return isOwn ? Authorship::Own : Authorship::Foreign;
}
