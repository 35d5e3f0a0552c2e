//===- CheckPolicy.cpp - Entries that would be lost -----------------------===//
//
// Where tensors are quantized already, they correct a config's mistakes. Where
// the config decides, an entry that names no module silently does nothing.
// Writers also list modules to skip that only other models have, so such an
// entry is a mistake only if it nearly names one of this model's.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Import/Import.h"

#include "qfuse/Transforms/Resolve/Rules.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

/// The words of a name or a pattern, such as `layers` and `up_proj`.
static SmallVector<StringRef> splitWords(StringRef text) {
  SmallVector<StringRef> words;
  llvm::SplitString(text, words, R"(.0123456789*+?^$()[]{}|\:,-)");
  return words;
}

/// One letter is wrong, missing or too many, or two are swapped.
static bool isTypo(StringRef word, StringRef right) {
  unsigned distance = word.edit_distance_insensitive(right);
  return distance <= 1 ||
         (distance == 2 && std::ranges::is_permutation(word, right));
}

/// The entry with the model's own word for one that is mistyped; else empty.
static std::string correct(StringRef entry, const std::set<StringRef> &known) {
  for (StringRef word : splitWords(entry)) {
    if (word.size() < 3 || known.contains(word))
      continue;
    for (StringRef right : known)
      if (isTypo(word, right))
        return std::string(entry.begin(), word.begin()) + right.str() +
               std::string(word.end(), entry.end());
  }
  return "";
}

mlir::LogicalResult qfuse::checkPolicy(mlir::ModuleOp module,
                                       const Imported &imported) {
  const Inventory &inventory = imported.inventory;
  if (!imported.rounding && (imported.checkpoint || !inventory.isComplete))
    return mlir::success();
  std::optional<RuleMatches> matches = RuleMatches::compute(module);
  if (!matches)
    return mlir::failure();
  // A later pass refuses the flags that match nothing.
  SmallVector<RuleOp> unmatched = matches->findUnmatched(module);
  llvm::erase_if(unmatched, [](RuleOp rule) {
    return rule.getStrength() == Strength::Override;
  });
  if (unmatched.empty())
    return mlir::success();

  ModuleNames modules = inventory.getModuleNames();
  std::set<StringRef> known;
  for (StringRef name : modules.names.keys())
    for (StringRef word : splitWords(name))
      known.insert(word);
  std::set<std::string> mistakes, foreign;
  std::string hint;
  for (RuleOp rule : unmatched) {
    StringRef entry = getSpelling(rule);
    std::string corrected = correct(entry, known);
    bool isForeign = corrected.empty() && rule.getAction() == RuleAction::Skip;
    (isForeign ? foreign : mistakes).insert(entry.str());
    if (hint.empty() && !corrected.empty())
      hint = formatv("\nnote: did you mean '{0}'?", corrected);
  }

  auto describe = [](const std::set<std::string> &entries) {
    return "no layer matches " +
           summarizeNames(std::vector(entries.begin(), entries.end()));
  };
  if (imported.rounding && !mistakes.empty())
    return emitError(module.getLoc())
           << describe(mistakes) << hint
           << "\nnote: correct or remove such entries; 'qfuse plan' lists them";
  // A config alone may be a record of more modules than qfuse declares.
  if (const auto &entries = imported.rounding ? foreign : mistakes;
      !entries.empty())
    emitWarning(module.getLoc()) << describe(entries) << hint;
  return mlir::success();
}
