//===- ChooseWidths.cpp - From a budget to rules --------------------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Resolve/Rules.h"

#include "qfuse/Quant/Knapsack.h"
#include "qfuse/Support/Text.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <set>

namespace qfuse {
#define GEN_PASS_DEF_CHOOSEWIDTHSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static bool isOverride(RuleOp rule) {
  return rule.getStrength() == Strength::Override &&
         rule.getAction() != RuleAction::Keep;
}

/// Whether a layer with these overrides may take the option.
static bool allows(ArrayRef<RuleOp> overrides, OptionAttr option) {
  if (overrides.empty())
    return true;
  if (RuleOp(overrides.front()).getAction() == RuleAction::Skip)
    return option.getBits() == 0;
  RuleOp width = findFirst(
      overrides, [](RuleOp rule) { return rule.getBits().has_value(); });
  RuleOp size = findFirst(
      overrides, [](RuleOp rule) { return rule.getGroup().has_value(); });
  return option.getBits() != 0 &&
         (!width || width.getBitsAttr().getInt() == option.getBits()) &&
         (!size || size.getGroupAttr().getInt() == option.getGroup());
}

static std::string describeOptions(SensitivityOp op) {
  std::set<int64_t> widths, groups;
  for (OptionAttr option : op.getOptions().getAsRange<OptionAttr>()) {
    if (option.getBits() == 0)
      continue;
    widths.insert(option.getBits());
    groups.insert(option.getGroup());
  }
  if (widths.empty())
    return "floats";
  return formatv("floats, or {0} bits in groups of {1}{2}",
                 llvm::iterator_range(widths), llvm::iterator_range(groups),
                 op.getLayers().size() > 1 || op.getNames()[0].isStack()
                     ? ", and all of them alike"
                     : "");
}

/// The options that the overrides leave. Empty after an error.
static SmallVector<OptionAttr> narrowOptions(SensitivityOp op,
                                             ArrayRef<MatchingRules> members) {
  auto options = llvm::to_vector(op.getOptions().getAsRange<OptionAttr>());
  for (ArrayRef<RuleOp> rules : members) {
    MatchingRules overrides = llvm::filter_to_vector<4>(rules, isOverride);
    if (RuleOp rule = findFirst(overrides, [](RuleOp rule) {
          return rule.getOffset() || rule.getTable() || rule.getSides();
        })) {
      emitError(op.getLoc())
          << rule.describe()
          << ": beside a budget, an override gives only bits, a group or skip";
      return {};
    }
    llvm::erase_if(
        options, [&](OptionAttr option) { return !allows(overrides, option); });
    if (!options.empty())
      continue;
    emitError(op.getLoc())
        << overrides.front().describe() << " leaves no way to store '"
        << llvm::join(op.getLayers().getAsValueRange<StringAttr>(), "', '")
        << "'\nnote: there the format takes " << describeOptions(op);
    return {};
  }
  if (options.front().getDivergence())
    return options;
  return {std::ranges::max(options, {}, [](OptionAttr option) {
    return std::pair(option.getBits(), option.getGroup());
  })};
}

static double divergenceOf(OptionAttr option) {
  return option.getDivergence() ? option.getDivergence().getValueAsDouble() : 0;
}

/// The option's divergence, and those of the next widths with its group.
static std::string explain(SensitivityOp op, OptionAttr chosen) {
  if (op.getOptions().size() == 1 && chosen.getBits() == 0)
    return "budget: the format keeps it dense";
  if (!chosen.getDivergence())
    return "budget: no text reaches it";
  if (chosen.getBits() == 0)
    return "budget: there is room for floats";
  std::map<int64_t, double> byWidth;
  for (OptionAttr option : op.getOptions().getAsRange<OptionAttr>())
    if (option.getGroup() == chosen.getGroup())
      byWidth[option.getBits()] = divergenceOf(option);
  std::string text = formatv("budget: KL {0:e1}", divergenceOf(chosen));
  auto own = byWidth.find(chosen.getBits());
  for (auto other : {own == byWidth.begin() ? byWidth.end() : std::prev(own),
                     std::next(own)})
    if (other != byWidth.end())
      text += formatv(", at {0} bits {1:e1}", other->first, other->second);
  return text;
}

/// One rule serves all experts that lie in one tensor.
static void addRules(OpBuilder &builder, SensitivityOp op, OptionAttr chosen,
                     llvm::StringSet<> &unruled) {
  std::string reason = explain(op, chosen);
  for (const NameTemplate &names : op.getNames()) {
    for (size_t member = 0; member < names.size(); ++member) {
      StringAttr name =
          builder.getStringAttr(withoutMemberIndex(names[member]));
      if (!unruled.erase(name))
        continue;
      RuleOp::Properties rule;
      rule.action = builder.getAttr<RuleActionAttr>(
          chosen.getBits() == 0 ? RuleAction::Skip : RuleAction::Quantize);
      rule.name = name;
      rule.origin = builder.getStringAttr(reason);
      if (chosen.getBits() != 0) {
        rule.bits = builder.getI64IntegerAttr(chosen.getBits());
        rule.group = builder.getI64IntegerAttr(chosen.getGroup());
      }
      RuleOp::create(builder, op.getLoc(), TypeRange(), ValueRange(), rule);
    }
  }
}

static LogicalResult checkBudget(BudgetOp budget, int64_t bytes) {
  auto allowed = int64_t(budget.getBytes());
  if (bytes <= allowed)
    return success();
  double hundredths =
      std::ceil(800 * double(bytes) / double(budget.getWeights()));
  return emitError(budget.getLoc())
         << "nothing fits the budget of " << withCommas(allowed)
         << " bytes: the least size is " << withCommas(bytes) << " bytes, or "
         << formatv("{0:F2}bpw", hundredths / 100).str();
}

namespace {
struct ChooseWidths : qfuse::impl::ChooseWidthsPassBase<ChooseWidths> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ChooseWidths::runOnOperation() {
  ModuleOp module = getOperation();
  auto budgets = llvm::to_vector(module.getOps<BudgetOp>());
  auto ops = llvm::to_vector(module.getOps<SensitivityOp>());
  if (budgets.empty() && ops.empty())
    return;
  if (budgets.size() != 1) {
    emitError(module.getLoc(), "expected one qfuse.budget");
    return signalPassFailure();
  }
  BudgetOp budget = budgets.front();
  std::optional<RuleMatches> matches = RuleMatches::compute(module);
  if (!matches)
    return signalPassFailure();

  std::vector<SmallVector<OptionAttr>> options;
  std::vector<std::vector<Cost>> costs;
  for (SensitivityOp op : ops) {
    if (options.emplace_back(narrowOptions(op, matches->measured[op])).empty())
      return signalPassFailure();
    costs.emplace_back();
    for (OptionAttr option : options.back())
      costs.back().push_back({option.getBytes(), divergenceOf(option)});
  }
  auto bytes = int64_t(budget.getFixed());
  std::vector<size_t> chosen =
      spendBudget(costs, int64_t(budget.getBytes()) - bytes);
  for (auto [own, position] : llvm::zip(costs, chosen))
    bytes += own[position].bytes;
  if (failed(checkBudget(budget, bytes)))
    return signalPassFailure();

  llvm::StringSet<> unruled;
  for (ParamOp param : module.getOps<ParamOp>())
    for (NameTemplate names = param.getNames();
         size_t member : llvm::seq(names.size()))
      unruled.insert(withoutMemberIndex(names[member]));
  auto builder = OpBuilder::atBlockBegin(module.getBody());
  for (RuleOp rule :
       llvm::make_filter_range(module.getOps<RuleOp>(), isOverride))
    builder.setInsertionPointAfter(rule);
  for (auto [op, own, position] : llvm::zip(ops, options, chosen))
    addRules(builder, op, own[position], unruled);
  for (SensitivityOp op : ops)
    op.erase();
  budget.erase();
}
