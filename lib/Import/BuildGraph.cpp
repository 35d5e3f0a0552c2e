//===- BuildGraph.cpp - The imported graph --------------------------------===//

#include "qfuse/Import/Import.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "qfuse/Transforms/Fuse/Matmuls.h"

using namespace mlir;
using namespace qfuse;

namespace {

/// A layer, or the experts that differ only in their number.
struct Stack {
  NameTemplate names;
  const Inventory::Entry *entry;
};

} // namespace

static std::vector<Stack> stackLayers(const Inventory &inventory) {
  auto sorted = llvm::to_vector(llvm::make_pointer_range(inventory.layers));
  llvm::sort(sorted,
             [](auto *a, auto *b) { return naturalLess(a->first, b->first); });

  std::vector<Stack> stacks;
  std::map<std::pair<std::string, std::string>, SmallVector<size_t, 1>> alike;
  for (const auto *layer : sorted) {
    const Inventory::Entry &entry = layer->second;
    NameTemplate name = NameTemplate::ofExpert(layer->first);
    SmallVector<size_t, 1> &candidates = alike[{name.prefix, name.suffix}];
    const size_t *match = llvm::find_if(candidates, [&](size_t index) {
      return name.isStack() && stacks[index].names.isStack() &&
             *stacks[index].entry == entry;
    });
    if (match != candidates.end()) {
      stacks[*match].names.numbers.push_back(name.numbers.front());
      continue;
    }
    candidates.push_back(stacks.size());
    stacks.push_back({std::move(name), &entry});
  }
  return stacks;
}

static void buildRule(ImplicitLocOpBuilder &b, const Rule &rule,
                      bool statesSides) {
  auto text = [&](const std::optional<std::string> &value) {
    return value ? b.getStringAttr(*value) : nullptr;
  };
  auto number = [&](std::optional<int64_t> value) {
    return value ? b.getI64IntegerAttr(*value) : nullptr;
  };
  MLIRContext *context = b.getContext();
  // A rule can also say that there are no sides.
  Sides sides = rule.sides.value_or(Sides());
  RuleOp::create(
      b, rule.action, text(rule.name), text(rule.pattern), text(rule.suffix),
      rule.kind ? LayerKindAttr::get(context, *rule.kind) : nullptr,
      text(rule.prefer), number(rule.bits),
      rule.table.isInteger() ? nullptr : b.getStringAttr(rule.table.name()),
      statesSides && rule.sides
          ? SidesAttr::get(context, sides.factor, sides.order, sides.gains,
                           sides.rotation, sides.rank)
          : nullptr,
      rule.floor, rule.base, number(rule.group), number(rule.groupPerLevel),
      rule.offset ? OffsetKindAttr::get(context, *rule.offset) : nullptr,
      rule.ragged ? RaggedAttr::get(context, *rule.ragged) : nullptr,
      rule.strength ? StrengthAttr::get(context, *rule.strength) : nullptr,
      text(rule.entry), rule.origin);
}

void qfuse::prependRules(ModuleOp module, ArrayRef<Rule> rules) {
  module.getContext()->loadDialect<QFuseDialect>();
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(module.getLoc(), module.getBody());
  bool hasSides = llvm::any_of(rules, [](const Rule &rule) {
    return rule.sides.value_or(Sides()) != Sides();
  });
  for (const Rule &rule : rules)
    buildRule(b, rule, hasSides);
}

static ParamOp buildParam(ImplicitLocOpBuilder &b, const Stack &stack) {
  const Inventory::Entry &entry = *stack.entry;
  auto type = RankedTensorType::get(
      {entry.n, entry.k ? entry.k : ShapedType::kDynamic}, b.getF32Type());
  auto param = ParamOp::create(b, stack.names, entry.kind, type, entry.bias);
  if (!entry.aliases.empty())
    param.setAliasesAttr(
        b.getStrArrayAttr(llvm::to_vector_of<StringRef>(entry.aliases)));
  if (entry.scaleType)
    param.setScaleType(getFloatType(b.getContext(), *entry.scaleType));
  if (const std::optional<HeadStack> &heads = entry.heads)
    param.setHeadsAttr(b.getAttr<HeadsAttr>(
        FlatSymbolRefAttr::get(
            b.getContext(),
            ParamOp::getSymbolFor(NameTemplate::single(heads->of))),
        heads->first, heads->period, heads->isTransposed));
  if (!entry.codec)
    return param;
  param.setCodec(entry.codec->name);
  param.setStoredAttr(b.getArrayAttr(llvm::map_to_vector(
      entry.readings, [&](const Reading &reading) -> Attribute {
        return getStoredAttr(b.getContext(), reading);
      })));
  return param;
}

static void describeModule(ModuleOp module, const Imported &imported) {
  QFuseDialect &dialect = getDialect(module);
  Builder b(module);
  const QuantConfig &config = imported.config;
  dialect.getStageAttrHelper().setAttr(module, b.getStringAttr("import"));
  dialect.getFormatAttrHelper().setAttr(module, b.getStringAttr(config.format));
  if (config.codec)
    dialect.getDefaultsAttrHelper().setAttr(
        module, b.getDictionaryAttr(
                    {{"bits", b.getI64IntegerAttr(config.defaultBits)},
                     {"group", b.getI64IntegerAttr(config.defaultGroup)}}));
  if (std::vector<StringRef> keys = imported.getUnreproduced(); !keys.empty())
    dialect.getUnreproducedAttrHelper().setAttr(module,
                                                b.getStrArrayAttr(keys));
  if (imported.checkpoint) {
    SmallString<128> source(imported.checkpoint->path);
    (void)llvm::sys::fs::make_absolute(source);
    dialect.getSourceAttrHelper().setAttr(module, b.getStringAttr(source));
    if (!imported.rounding)
      return;
    dialect.getRoundingAttrHelper().setAttr(
        module, b.getStringAttr(config.codec->name));
  }
  auto typeOf = [&](FloatKind kind) {
    return TypeAttr::get(getFloatType(b.getContext(), kind));
  };
  dialect.getScaleTypeAttrHelper().setAttr(module, typeOf(imported.scaleType));
  dialect.getDenseTypeAttrHelper().setAttr(module, typeOf(imported.denseType));
}

OwningOpRef<ModuleOp> qfuse::buildGraph(MLIRContext &context,
                                        const Imported &imported,
                                        bool parametersOnly) {
  context.loadDialect<QFuseDialect, arith::ArithDialect, func::FuncDialect,
                      linalg::LinalgDialect, tensor::TensorDialect>();
  Location config = FileLineColLoc::get(&context, imported.origin, 0, 0);
  OwningOpRef<ModuleOp> module = ModuleOp::create(config);
  describeModule(*module, imported);
  prependRules(*module, imported.config.rules);

  auto b = ImplicitLocOpBuilder::atBlockEnd(config, module->getBody());
  if (!imported.inventory.others.empty())
    ModulesOp::create(b, b.getStrArrayAttr(llvm::to_vector_of<StringRef>(
                             imported.inventory.others)));
  if (imported.checkpoint)
    b.setLoc(FileLineColLoc::get(&context, imported.checkpoint->path, 0, 0));
  for (const Stack &stack : stackLayers(imported.inventory)) {
    ParamOp param = buildParam(b, stack);
    if (!parametersOnly)
      buildLayer(b, param);
  }
  return module;
}
