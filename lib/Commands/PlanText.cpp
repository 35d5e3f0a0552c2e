//===- PlanText.cpp - A plan for people -----------------------------------===//

#include "qfuse/Commands/Plan.h"

#include "qfuse/Support/Text.h"
#include "llvm/ADT/StringExtras.h"

#include <set>

using namespace qfuse;

using Cells = std::vector<std::string>;

/// Adds one row per folded name, in the names' order: the name, how many it
/// stands for, and the cells that they share.
static void addFolded(TextTable &table,
                      const std::map<Cells, Cells> &namesByCells,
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

static void printLayers(const Plan &plan, raw_ostream &out) {
  std::map<Cells, Cells> groups;
  for (const PlannedLayer &layer : plan.layers) {
    const Scheme &scheme = layer.scheme;
    groups[{formatv("{0} x {1}", layer.n, layer.k), describeCodes(scheme),
            describeGroup(scheme),
            nameOf(scheme.floats).str() + (layer.isAssumed ? "*" : ""),
            llvm::itostr(layer.bytes), layer.reason}]
        .push_back(layer.name);
  }
  TextTable table({"layer", ">count", ">N x K", ">bits", ">group", "floats",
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
  llvm::SetVector<std::string, SmallVector<std::string>, std::set<std::string>>
      tables;
  for (const PlannedLayer &layer : plan.layers)
    if (!layer.scheme.isDense() && !layer.scheme.fitsInt8())
      tables.insert(layer.scheme.table.name());
  if (!tables.empty())
    out << "A CPU multiplies " << llvm::join(tables, ", ")
        << " as floats, since int8 cannot hold such values; or where that is "
           "faster and activations are int8, as 16-bit integers.\n";
}

static void printTotals(const Plan &plan, raw_ostream &out) {
  std::map<int64_t, PlanTotals> byWidth;
  PlanTotals quantized, all;
  for (const PlannedLayer &layer : plan.layers) {
    byWidth[layer.scheme.bits].add(layer);
    all.add(layer);
    if (!layer.scheme.isDense())
      quantized.add(layer);
  }
  TextTable table(
      {"total", ">layers", ">weights", ">bytes", ">bits per weight"});
  auto add = [&](std::string label, const PlanTotals &totals) {
    table.add({std::move(label), withCommas(totals.layers),
               withCommas(totals.weights), withCommas(totals.bytes),
               totals.getBitsPerWeight()});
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
  TextTable table({"rule for", ">count", "effect", "from"});
  addFolded(table, groups, [](Cells &, int64_t) {});
  table.print(out);
  out << "\nNo layer shapes are known; --model, --model-config or --layer "
         "gives them.\n";
  for (const std::string &preset : plan.presets)
    out << "This fits: --model " << preset << "\n";
}

static void printNames(StringRef heading, ArrayRef<std::string> names,
                       raw_ostream &out) {
  out << "\n" << heading << (names.empty() ? ": none\n" : ":\n");
  for (const FoldedName &name : foldNames(names))
    out << "  " << printable(name.text) << "\n";
}

void qfuse::printPlanText(const Plan &plan, raw_ostream &out) {
  out << "format: " << printable(plan.format) << "\n";
  if (plan.defaults)
    out << "default: " << counted(plan.defaults->bits, "bit") << ", "
        << (plan.defaults->group == kPerChannel ? "per " : "group ")
        << describeGroup(*plan.defaults) << "\n";
  out << "\n";
  if (!plan.keys.empty()) {
    TextTable table({"key", "use"});
    for (const auto &[key, use] : plan.keys)
      table.add({key, nameOf(use).str()});
    table.print(out);
  } else if (plan.layers.empty()) {
    printRules(plan, out);
  } else {
    printLayers(plan, out);
    printTotals(plan, out << "\n");
    printNames("unmatched rules", plan.unmatched, out);
    if (!plan.otherTensors.empty())
      printNames("tensors outside the layers", plan.otherTensors, out);
  }
  if (plan.keys.empty() && !plan.unreproduced.empty())
    printNames("not reproduced, since kernels treat activations and the cache "
               "in their own way",
               plan.unreproduced, out);
}
