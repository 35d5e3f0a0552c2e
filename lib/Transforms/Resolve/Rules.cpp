//===- Rules.cpp - Which rules match which layers -------------------------===//

#include "qfuse/Transforms/Resolve/Rules.h"

#include "qfuse/Support/Limits.h"
#include "qfuse/Support/Regex.h"
#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace mlir;
using namespace qfuse;

namespace {

/// Matches names against a module's rules. Exact names are hashed, since a
/// config may list thousands.
class Matcher {
public:
  explicit Matcher(ModuleOp module);

  /// `kind` is absent for a module that is not a layer.
  Expected<MatchingRules> match(ArrayRef<std::string> names,
                                std::optional<LayerKind> kind);

  /// Whether the rule's `prefer` pattern is found in `name`.
  Expected<bool> prefers(RuleOp rule, StringRef name) {
    return search(rule.getPreferAttr(), name);
  }

private:
  Expected<bool> search(StringAttr pattern, StringRef subject);

  /// By the name without the rule's suffix.
  llvm::StringMap<MatchingRules> named;
  SmallVector<RuleOp> unnamed;
  llvm::DenseMap<StringAttr, Regex> patterns;
  int64_t steps = 0;
};

} // namespace

Matcher::Matcher(ModuleOp module) {
  for (RuleOp rule : module.getOps<RuleOp>()) {
    StringRef name = rule.getName().value_or("");
    if (!rule.getName())
      unnamed.push_back(rule);
    else if (name.consume_back(rule.getSuffix().value_or("")))
      named[name].push_back(rule);
    for (StringAttr text : {rule.getPatternAttr(), rule.getPreferAttr()})
      if (text && !patterns.contains(text))
        patterns.try_emplace(text, cantFail(Regex::compile(text.getValue())));
  }
}

Expected<bool> Matcher::search(StringAttr pattern, StringRef subject) {
  Expected<bool> found = patterns.find(pattern)->second.search(subject, &steps);
  if (!found)
    return fail("the pattern '{0}' {1}", pattern.getValue(),
                toString(found.takeError()));
  if (steps > kMaxMatchingSteps)
    return fail("matching the rules' patterns, such as '{0}', against all "
                "names takes over {1:N} steps",
                pattern.getValue(), kMaxMatchingSteps);
  return found;
}

Expected<MatchingRules> Matcher::match(ArrayRef<std::string> names,
                                       std::optional<LayerKind> kind) {
  MatchingRules found;
  for (StringRef name : names) {
    MatchingRules exact = named.lookup(name);
    for (RuleOp rule : llvm::concat<RuleOp>(exact, unnamed)) {
      bool matches = !rule.getKind() || rule.getKind() == kind;
      if (matches && rule.getPattern()) {
        QFUSE_ASSIGN(matches,
                     search(rule.getPatternAttr(),
                            (name + rule.getSuffix().value_or("")).str()));
      }
      if (matches)
        found.push_back(rule);
    }
  }
  llvm::sort(found, [](RuleOp a, RuleOp b) { return a->isBeforeInBlock(b); });
  found.erase(llvm::unique(found), found.end());
  return found;
}

/// Every name by which a rule may know this member. `param` may be null.
static SmallVector<std::string> getSpellings(ParamOp param,
                                             const std::string &name) {
  SmallVector<std::string> names = {name};
  if (withoutMemberIndex(name) != name)
    names.push_back(withoutMemberIndex(name).str());
  if (ArrayAttr aliases = param ? param.getAliasesAttr() : nullptr)
    for (StringRef alias : aliases.getAsValueRange<StringAttr>())
      names.push_back(alias.str());
  return names;
}

static Expected<RuleMatches> computeMatches(ModuleOp module) {
  Matcher matcher(module);
  RuleMatches result;
  // The matches outside a rule's preferred layers, to undo if it has any
  // inside.
  llvm::DenseSet<RuleOp> foundPreferred;
  std::vector<std::tuple<ParamOp, size_t, RuleOp>> outside;
  for (ParamOp param : module.getOps<ParamOp>()) {
    NameTemplate names = param.getNames();
    for (size_t member = 0; member < names.size(); ++member) {
      QFUSE_ASSIGN(
          MatchingRules rules,
          matcher.match(getSpellings(param, names[member]), param.getKind()));
      for (RuleOp rule : rules) {
        result.used.insert(rule);
        if (!rule.getPrefer())
          continue;
        QFUSE_ASSIGN(bool preferred, matcher.prefers(rule, names[member]));
        if (preferred)
          foundPreferred.insert(rule);
        else
          outside.emplace_back(param, member, rule);
      }
      result.members[param].push_back(std::move(rules));
    }
  }
  for (auto [param, member, rule] : outside)
    if (foundPreferred.contains(rule))
      llvm::erase(result.members[param][member], rule);

  SymbolTableCollection symbols;
  for (SensitivityOp op : module.getOps<SensitivityOp>()) {
    for (const NameTemplate &names : op.getNames()) {
      auto param = symbols.getSymbolTable(module).lookup<ParamOp>(
          ParamOp::getSymbolFor(names));
      for (size_t member = 0; member < names.size(); ++member) {
        QFUSE_ASSIGN(
            result.measured[op].emplace_back(),
            matcher.match(getSpellings(param, names[member]), std::nullopt));
      }
    }
  }

  for (ModulesOp others : module.getOps<ModulesOp>()) {
    for (StringRef name : others.getNames().getAsValueRange<StringAttr>()) {
      QFUSE_ASSIGN(MatchingRules rules,
                   matcher.match(name.str(), std::nullopt));
      // An override is meant to change a layer.
      for (RuleOp rule : rules)
        if (rule.getStrength() != Strength::Override)
          result.used.insert(rule);
    }
  }
  return result;
}

std::optional<RuleMatches> RuleMatches::compute(ModuleOp module) {
  Expected<RuleMatches> matches = computeMatches(module);
  if (matches)
    return std::move(*matches);
  emitError(module.getLoc(), toString(matches.takeError()));
  return std::nullopt;
}

StringAttr qfuse::getSpelling(RuleOp rule) {
  return rule.getEntry() ? rule.getEntryAttr() : rule.getNameAttr();
}

SmallVector<RuleOp> RuleMatches::findUnmatched(ModuleOp module) const {
  llvm::DenseSet<std::pair<StringAttr, StringAttr>> matched;
  for (RuleOp rule : used)
    matched.insert({rule.getOriginAttr(), getSpelling(rule)});
  return llvm::filter_to_vector(module.getOps<RuleOp>(), [&](RuleOp rule) {
    return getSpelling(rule) &&
           !matched.contains({rule.getOriginAttr(), getSpelling(rule)});
  });
}

Decision Decision::of(ParamOp param) {
  ChoiceAttr choice = param.getChoiceAttr();
  if (!choice)
    return {};
  return {choice.getQuantized(),       choice.getBits(),
          choice.getGroup(),           choice.getOffset(),
          choice.getStrength(),        param.getReason().value_or("").str(),
          getTable(choice.getTable()), getSides(choice.getSides())};
}

void Decision::applyTo(ParamOp param) const {
  param.setChoiceAttr(ChoiceAttr::get(param.getContext(), quantized, bits,
                                      group, offset, strength, spell(table),
                                      getSidesAttr(param.getContext(), sides)));
  param.setReason(reason);
}

void Decision::credit(RuleOp rule) {
  bool isSpecific = rule.getName() || rule.getPattern();
  if (isSpecific || reason.empty()) {
    addReason(rule.describe());
    strength =
        std::max(strength, rule.getStrength().value_or(Strength::Stated));
  }
}

void Decision::addReason(const Twine &text) {
  if (!llvm::is_contained(llvm::split(reason, "; "), text.str()))
    reason += ((reason.empty() ? "" : "; ") + text).str();
}

RuleOp qfuse::findFirst(ArrayRef<RuleOp> rules,
                        function_ref<bool(RuleOp)> gives) {
  const RuleOp *found = llvm::find_if(rules, gives);
  return found == rules.end() ? nullptr : *found;
}

LogicalResult qfuse::emitOverrideError(ParamOp param, RuleOp rule,
                                       const Twine &stored) {
  return emitLayerError(param)
         << "is stored in " << stored << ", which " << rule.describe()
         << " contradicts\nnote: qfuse never quantizes again";
}

/// Whether the parameter is still the float weight that import made.
static bool isUnresolved(ParamOp param) {
  return param.getChoice() ||
         (!param.getReason() && param.getType().getElementType().isF32());
}

LogicalResult qfuse::decideLayers(
    ModuleOp module,
    function_ref<LogicalResult(ParamOp, ArrayRef<RuleOp>, Decision &)> decide) {
  std::optional<RuleMatches> matches = RuleMatches::compute(module);
  if (!matches)
    return failure();
  Params params(module);
  for (ParamOp param : llvm::make_filter_range(params.all(), isUnresolved)) {
    struct Part {
      Decision decision;
      std::vector<size_t> members;
    };
    SmallVector<Part, 1> parts;
    for (auto [member, rules] : llvm::enumerate(matches->members[param])) {
      Decision decision = Decision::of(param);
      if (failed(decide(param, rules, decision)))
        return failure();
      auto key = [](const Decision &d) {
        return std::tie(d.quantized, d.bits, d.group, d.offset, d.strength,
                        d.table, d.sides, d.dropped);
      };
      Part *part = llvm::find_if(parts, [&](const Part &other) {
        return key(other.decision) == key(decision);
      });
      if (part == parts.end())
        part = &parts.emplace_back(Part{decision, {}});
      else if (!StringRef(part->decision.reason).starts_with(decision.reason))
        part->decision.addReason("other rules for some");
      part->members.push_back(member);
    }

    if (parts.size() == 1 && !parts.front().decision.dropped) {
      parts.front().decision.applyTo(param);
      continue;
    }
    for (const Part &part : parts)
      if (!part.decision.dropped)
        part.decision.applyTo(params.cloneFor(param, part.members));
    params.erase(param);
  }
  return success();
}
