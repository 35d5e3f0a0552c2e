//===- FindUnmatched.cpp - Entries that name no module --------------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Resolve/Rules.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringExtras.h"

namespace qfuse {
#define GEN_PASS_DEF_FINDUNMATCHEDPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// Warns of the entries that have a layer's name, or a part of it between dots,
/// in another letter case.
static void warnOfCase(ModuleOp module, ArrayRef<Attribute> entries) {
  llvm::StringMap<StringRef> byLowerCase;
  for (Attribute entry : entries) {
    StringRef text = cast<StringAttr>(entry);
    byLowerCase[text.lower()] = text;
  }
  auto check = [&](StringRef name) {
    auto found = byLowerCase.find(name.lower());
    if (found == byLowerCase.end())
      return;
    if (found->second != name)
      emitWarning(module.getLoc())
          << "'" << found->second << "' matches no layer, since its letter "
          << "case differs from '" << name << "'";
    byLowerCase.erase(found);
  };
  for (ParamOp param : module.getOps<ParamOp>()) {
    NameTemplate names = param.getNames();
    for (size_t index = 0; index < names.size() && !byLowerCase.empty();
         ++index) {
      std::string name = names[index];
      check(name);
      llvm::for_each(llvm::split(name, '.'), check);
    }
  }
}

namespace {
struct FindUnmatched : qfuse::impl::FindUnmatchedPassBase<FindUnmatched> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void FindUnmatched::runOnOperation() {
  ModuleOp module = getOperation();
  if (module.getOps<RuleOp>().empty() || module.getOps<ParamOp>().empty())
    return;
  // A rule may be for the decoder blocks that --blocks has left out.
  for (EntryOp entry : module.getOps<EntryOp>())
    if (entry.getBlocks())
      return;
  std::optional<RuleMatches> matches = RuleMatches::compute(module);
  if (!matches)
    return signalPassFailure();

  llvm::SetVector<Attribute> unmatched;
  for (RuleOp rule : matches->findUnmatched(module)) {
    if (rule.getStrength() == Strength::Override) {
      emitError(rule.getLoc()) << rule.describe() << " matches no layer";
      return signalPassFailure();
    }
    unmatched.insert(getSpelling(rule));
  }
  warnOfCase(module, unmatched.getArrayRef());
  getDialect(module).getUnmatchedAttrHelper().setAttr(
      module, ArrayAttr::get(&getContext(), unmatched.getArrayRef()));
}
