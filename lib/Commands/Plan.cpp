//===- Plan.cpp - qfuse plan ----------------------------------------------===//

#include "qfuse/Commands/Plan.h"

#include "qfuse/Commands/Commands.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

static int64_t countBytes(Layer layer, const Codec *usualCodec) {
  SmallVector<Reading, 1> readings = layer.param.getReadings();
  if (!readings.empty())
    return readings.front().bytes;
  Scheme stored = layer.scheme();
  if (usualCodec && usualCodec->storesZeros &&
      stored.offset == OffsetKind::None)
    stored.offset = OffsetKind::Zero;
  return stored.bytes(layer.n, layer.layout.k);
}

static std::vector<std::string> getStrings(mlir::ArrayAttr array) {
  std::vector<std::string> strings;
  if (array)
    for (StringRef entry : array.getAsValueRange<mlir::StringAttr>())
      strings.push_back(entry.str());
  return strings;
}

static Expected<Plan> makePlan(Compilation &compilation) {
  QFUSE_TRY(compilation.runThrough(Stage::Resolve));
  mlir::ModuleOp module = *compilation.module;
  QFuseDialect &dialect = getDialect(module);
  Plan plan{.input = compilation.options.input,
            .format = "mlir",
            .rules = llvm::to_vector(module.getOps<RuleOp>())};
  if (mlir::StringAttr format = dialect.getFormatAttrHelper().getAttr(module))
    plan.format = format.str();
  if (mlir::DictionaryAttr defaults =
          dialect.getDefaultsAttrHelper().getAttr(module)) {
    auto bits = defaults.getAs<mlir::IntegerAttr>("bits");
    auto group = defaults.getAs<mlir::IntegerAttr>("group");
    if (bits && group)
      plan.defaults = {bits.getInt(), group.getInt()};
  }
  plan.unmatched = getStrings(dialect.getUnmatchedAttrHelper().getAttr(module));
  plan.unreproduced =
      getStrings(dialect.getUnreproducedAttrHelper().getAttr(module));

  std::vector<Layer> layers = compilation.getLayers();
  if (layers.empty() && !plan.rules.empty())
    for (StringRef preset : findFittingPresets(compilation.options))
      plan.presets.push_back(preset.str());
  for (const Layer &layer : layers) {
    ParamOp param = layer.param;
    bool isAssumed =
        !isStored(layer) && (layer.scheme().isDense() || !param.getScaleType());
    int64_t bytes = countBytes(layer, findUsualCodec(plan.format));
    for (size_t member = 0; member < layer.names.size(); ++member)
      plan.layers.push_back({layer.names[member], param.getKind(), layer.n,
                             layer.layout.k, layer.scheme(), param.getBias(),
                             isAssumed, bytes,
                             param.getReason().value_or("").str()});
  }
  llvm::sort(plan.layers,
             [](const PlannedLayer &left, const PlannedLayer &right) {
               return naturalLess(left.name, right.name);
             });

  QFUSE_ASSIGN(const Checkpoint *checkpoint, compilation.getCheckpoint());
  if (checkpoint)
    for (const Tensor *tensor :
         findOtherTensors(*checkpoint, layers, compilation.getArrays()))
      plan.otherTensors.push_back(tensor->name);
  return plan;
}

/// Legalizing may change a layer's type, so this comes after all else.
static Error addKernels(Plan &plan, Compilation &compilation,
                        const CodeOptions &code) {
  QFUSE_TRY(compilation.runThrough(Stage::Layout, code));
  QFUSE_ASSIGN(Target target, compilation.getTarget());
  plan.target = target.name();
  llvm::StringMap<StringRef> kernels;
  for (Layer layer : compilation.getLayers())
    for (size_t member = 0; member < layer.names.size(); ++member)
      kernels[layer.names[member]] = layer.param.getKernel().value_or("");
  for (PlannedLayer &layer : plan.layers)
    layer.kernel = kernels.lookup(layer.name);
  return Error::success();
}

std::string qfuse::describeGroup(const Scheme &scheme) {
  if (scheme.isDense())
    return "";
  return scheme.group == kPerChannel ? "channel" : llvm::itostr(scheme.group);
}

std::string qfuse::describeCodes(const Scheme &scheme) {
  if (scheme.isDense())
    return "dense";
  SmallVector<std::string> words = scheme.sides.describe();
  words.insert(words.begin(), llvm::itostr(scheme.bits));
  if (!scheme.table.isInteger())
    words.front() += " " + scheme.table.name();
  return llvm::join(words, ", ");
}

std::string qfuse::describeEffect(RuleOp rule) {
  SmallVector<std::string> parts = {
      stringifyRuleAction(rule.getAction()).str()};
  if (rule.getKind())
    parts.push_back(formatv("{0}s", rule.getKindAttr().getValue()));
  if (rule.getBits())
    parts.push_back(formatv("{0}{1} bits", rule.getFloor() ? "at least " : "",
                            rule.getBitsAttr().getInt()));
  if (std::optional<StringRef> table = rule.getTable())
    parts.push_back(table->str());
  if (rule.getGroup())
    parts.push_back(formatv("group {0}", rule.getGroupAttr().getInt()));
  if (rule.getGroupPerLevel())
    parts.push_back("automatic group");
  parts.append(getSides(rule.getSidesAttr()).describe());
  return llvm::join(parts, ", ");
}

std::string qfuse::describeSubject(RuleOp rule) {
  return rule.getEntry()
      .value_or(rule.getName().value_or(rule.getPattern().value_or("*")))
      .str();
}

Error qfuse::printPlan(Compilation &compilation, const CodeOptions &code,
                       const PlanOptions &options, raw_ostream &out) {
  QFUSE_ASSIGN(Plan plan, makePlan(compilation));
  if (options.keys)
    plan.keys = compilation.keys;
  if (options.html) {
    QFUSE_TRY(addKernels(plan, compilation, code));
    printPlanHtml(plan, out);
  } else {
    (options.json ? printPlanJson : printPlanText)(plan, out);
  }
  return Error::success();
}
