//===- Page.cpp - What reports of layers share ----------------------------===//

#include "qfuse/Commands/Page.h"

#include "qfuse/Support/Embedded.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Mustache.h"

using namespace qfuse;

Place::Place(StringRef name) {
  SmallVector<StringRef> parts(llvm::split(withoutMemberIndex(name), '.'));
  auto isNumber = [](StringRef part) {
    return !part.empty() && llvm::all_of(part, llvm::isDigit);
  };
  StringRef *number = llvm::find_if(parts, isNumber), *rest = parts.begin();
  if (number != parts.end()) {
    stack = llvm::join(parts.begin(), number, ".");
    block = *number;
    rest = number + 1;
  }
  std::replace_if(rest, parts.end(), isNumber, "*");
  kind = llvm::join(rest, parts.end(), ".");
}

void qfuse::renderPage(StringRef name, llvm::json::Object data,
                       raw_ostream &out) {
  llvm::BumpPtrAllocator memory;
  llvm::StringSaver strings(memory);
  llvm::mustache::MustacheContext context(memory, strings);
  llvm::mustache::Template(getPageFile(name), context)
      .render(std::move(data), out);
}
