//===- Plan.cpp - qfuse plan ----------------------------------------------===//

#include "qfuse/Driver/Commands.h"

#include "qfuse/Support/Text.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

namespace {

struct PlannedLayer {
  std::string name;
  LayerKind kind;
  int64_t n, k;
  Scheme scheme;
  bool bias;
  /// Whether the float type is a guess.
  bool isAssumed;
  int64_t bytes;
  std::string reason;
};

struct Plan {
  std::string format;
  std::optional<Scheme> defaults;
  std::vector<PlannedLayer> layers;
  /// Left only if there are no layers.
  SmallVector<RuleOp> rules;
  std::vector<std::string> unmatched, otherTensors;
};

struct Totals {
  void add(const PlannedLayer &layer) {
    layers += 1;
    weights += layer.n * layer.k;
    bytes += layer.bytes;
  }

  int64_t layers = 0, weights = 0, bytes = 0;
};

} // namespace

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

static Expected<Plan> makePlan(Compilation &compilation) {
  QFUSE_TRY(compilation.runThrough(Stage::Resolve));
  mlir::ModuleOp module = *compilation.module;
  QFuseDialect &dialect = getDialect(module);
  Plan plan{.format = "mlir",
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
  if (mlir::ArrayAttr unmatched =
          dialect.getUnmatchedAttrHelper().getAttr(module))
    for (StringRef entry : unmatched.getAsValueRange<mlir::StringAttr>())
      plan.unmatched.push_back(entry.str());

  std::vector<Layer> layers = compilation.getLayers();
  for (Layer layer : layers) {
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
    for (const Tensor *tensor : findOtherTensors(*checkpoint, layers))
      plan.otherTensors.push_back(tensor->name);
  return plan;
}

/// What a rule does, without what it matches.
static std::string describeEffect(RuleOp rule) {
  SmallVector<std::string> parts = {
      stringifyRuleAction(rule.getAction()).str()};
  if (rule.getKind())
    parts.push_back(formatv("{0}s", rule.getKindAttr().getValue()));
  if (rule.getBits())
    parts.push_back(formatv("{0}{1} bits", rule.getFloor() ? "at least " : "",
                            rule.getBitsAttr().getInt()));
  if (rule.getGroup())
    parts.push_back(formatv("group {0}", rule.getGroupAttr().getInt()));
  if (rule.getGroupPerLevel())
    parts.push_back("automatic group");
  return llvm::join(parts, ", ");
}

static std::string describeSubject(RuleOp rule) {
  return rule.getEntry()
      .value_or(rule.getName().value_or(rule.getPattern().value_or("*")))
      .str();
}

//===----------------------------------------------------------------------===//
// JSON
//===----------------------------------------------------------------------===//

static Json toJson(const PlannedLayer &layer) {
  const Scheme &scheme = layer.scheme;
  bool isDense = scheme.isDense();
  return {{"name", layer.name},
          {"n", layer.n},
          {"k", layer.k},
          {"quantized", !isDense},
          {"bits", isDense ? 8 * bytesOf(scheme.floats) : scheme.bits},
          {"group_size", isDense ? Json() : Json(scheme.group)},
          {"bytes", layer.bytes},
          {"reason", layer.reason},
          {"kind", stringifyLayerKind(layer.kind).str()},
          {"offset",
           isDense ? Json() : Json(stringifyOffsetKind(scheme.offset).str())},
          {"float_type", nameOf(scheme.floats).str()},
          {"float_type_assumed", layer.isAssumed},
          {"bias", layer.bias}};
}

static Json toJson(const Plan &plan) {
  Scheme defaults = plan.defaults.value_or(Scheme());
  Json root = {{"format", plan.format},
               {"default", plan.defaults ? Json{{"bits", defaults.bits},
                                                {"group_size", defaults.group}}
                                         : Json()},
               {"layers", Json::array()},
               {"unmatched_rules", plan.unmatched},
               {"other_tensors", plan.otherTensors}};
  for (const PlannedLayer &layer : plan.layers)
    root["layers"].push_back(toJson(layer));
  for (RuleOp rule : plan.rules) {
    root["rules"].push_back({{"matches", describeSubject(rule)},
                             {"effect", describeEffect(rule)},
                             {"origin", rule.getOrigin().str()}});
    // The rule's own name shows that the layer exists, but not its shape.
    if (rule.getName() && rule.getAction() == RuleAction::Quantize)
      root["layers"].push_back(
          {{"name", rule.getNameAttr().str()},
           {"n", Json()},
           {"k", Json()},
           {"quantized", true},
           {"bits", rule.getBits().value_or(defaults.bits)},
           {"group_size", int64_t(rule.getGroup().value_or(defaults.group))},
           {"bytes", Json()},
           {"reason", rule.describe()}});
  }
  return root;
}

//===----------------------------------------------------------------------===//
// Text
//===----------------------------------------------------------------------===//

using Cells = std::vector<std::string>;

/// Adds one row per folded name, in the names' order: the name, how many it
/// stands for, and the cells that they share.
static void addFolded(Table &table, const std::map<Cells, Cells> &namesByCells,
                      function_ref<void(Cells &, int64_t)> finish) {
  std::vector<Cells> rows;
  for (const auto &[cells, names] : namesByCells) {
    for (const FoldedName &name : foldNames(names)) {
      rows.push_back({name.text, withCommas(int64_t(name.count))});
      llvm::append_range(rows.back(), cells);
      finish(rows.back(), int64_t(name.count));
    }
  }
  llvm::sort(rows, [](const Cells &a, const Cells &b) {
    return naturalLess(a[0], b[0]);
  });
  for (Cells &row : rows)
    table.add(std::move(row));
}

static std::string describeGroup(int64_t group) {
  return group == kPerChannel ? "channel" : llvm::itostr(group);
}

static void printLayers(const Plan &plan, raw_ostream &out) {
  std::map<Cells, Cells> groups;
  for (const PlannedLayer &layer : plan.layers) {
    const Scheme &scheme = layer.scheme;
    groups[{formatv("{0} x {1}", layer.n, layer.k),
            scheme.isDense() ? "dense" : llvm::itostr(scheme.bits),
            scheme.isDense() ? "" : describeGroup(scheme.group),
            nameOf(scheme.floats).str() + (layer.isAssumed ? "*" : ""),
            llvm::itostr(layer.bytes), layer.reason}]
        .push_back(layer.name);
  }
  Table table({"layer", ">count", ">N x K", ">bits", ">group", "floats",
               ">bytes", "decided by"});
  addFolded(table, groups, [](Cells &row, int64_t count) {
    std::string &bytes = row[row.size() - 2];
    bytes = withCommas(std::stoll(bytes) * count);
  });
  table.print(out);
  if (llvm::any_of(plan.layers,
                   [](const PlannedLayer &layer) { return layer.isAssumed; }))
    out << "* assumed, for lack of tensors; see --scale-type and "
           "--dense-type\n";
}

static void printTotals(const Plan &plan, raw_ostream &out) {
  std::map<int64_t, Totals> byWidth;
  Totals quantized, all;
  for (const PlannedLayer &layer : plan.layers) {
    byWidth[layer.scheme.bits].add(layer);
    all.add(layer);
    if (!layer.scheme.isDense())
      quantized.add(layer);
  }
  Table table({"total", ">layers", ">weights", ">bytes", ">bits per weight"});
  auto add = [&](std::string label, const Totals &totals) {
    table.add(
        {std::move(label), withCommas(totals.layers),
         withCommas(totals.weights), withCommas(totals.bytes),
         formatv("{0:F2}", 8 * double(totals.bytes) / double(totals.weights))});
  };
  auto dense = byWidth.extract(0);
  for (const auto &[bits, totals] : byWidth)
    add(counted(bits, "bit"), totals);
  if (dense && byWidth.size() > 1)
    add("quantized", quantized);
  if (dense)
    add("dense", dense.mapped());
  add("all", all);
  table.print(out);
}

static void printRules(const Plan &plan, raw_ostream &out) {
  std::map<Cells, Cells> groups;
  for (RuleOp rule : plan.rules)
    groups[{describeEffect(rule), rule.getOrigin().str()}].push_back(
        describeSubject(rule));
  Table table({"rule for", ">count", "effect", "from"});
  addFolded(table, groups, [](Cells &, int64_t) {});
  table.print(out);
  out << "\nNo layer shapes are known; --model, --model-config or --layer "
         "gives them.\n";
}

static void printNames(StringRef heading, ArrayRef<std::string> names,
                       raw_ostream &out) {
  out << "\n" << heading << (names.empty() ? ": none\n" : ":\n");
  for (const FoldedName &name : foldNames(names))
    out << "  " << name.text << "\n";
}

Error qfuse::printPlan(Compilation &compilation, const PlanOptions &options,
                       raw_ostream &out) {
  QFUSE_ASSIGN(Plan plan, makePlan(compilation));
  if (options.json) {
    Json root = toJson(plan);
    for (const auto &[key, use] : compilation.keys)
      if (options.keys)
        root["keys"][key] = nameOf(use).str();
    out << root.dump(1, ' ', false, Json::error_handler_t::replace) << "\n";
    return Error::success();
  }

  out << "format: " << plan.format << "\n";
  if (plan.defaults)
    out << "default: " << counted(plan.defaults->bits, "bit") << ", "
        << (plan.defaults->group == kPerChannel ? "per " : "group ")
        << describeGroup(plan.defaults->group) << "\n";
  out << "\n";
  if (options.keys) {
    Table table({"key", "use"});
    for (const auto &[key, use] : compilation.keys)
      table.add({key, nameOf(use).str()});
    table.print(out);
  } else if (plan.layers.empty()) {
    printRules(plan, out);
  } else {
    printLayers(plan, out);
    printTotals(plan, out << "\n");
    printNames("unmatched rules", plan.unmatched, out);
    if (!plan.otherTensors.empty())
      printNames("tensors that no layer uses", plan.otherTensors, out);
  }
  return Error::success();
}
