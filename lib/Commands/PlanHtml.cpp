//===- PlanHtml.cpp - A plan as a page ------------------------------------===//
//
// This gives the data, and Plan.html the markup, which escapes all of it.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Commands/Plan.h"

#include "qfuse/Commands/Page.h"
#include "qfuse/Support/Text.h"
#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace qfuse;
using llvm::json::Object;

namespace {

/// Some layers, by their width; 0 is dense.
struct Mix {
  void add(const PlannedLayer &layer) {
    all.add(layer);
    byWidth[layer.scheme.bits].add(layer);
  }

  PlanTotals all;
  std::map<int64_t, PlanTotals> byWidth;
};

/// The layers at one place.
struct Cell : Mix {
  const PlannedLayer *first = nullptr;
};

struct Stack {
  ByName<int64_t> columnByBlock;
  ByName<ByName<Cell>> byKindAndBlock;
};

/// The line of the table that each layer is in.
using Anchors = llvm::DenseMap<const PlannedLayer *, size_t>;

} // namespace

static std::string getShare(int64_t part, int64_t whole) {
  return formatv("{0:F1}", 100 * double(part) / double(whole));
}

static Object describe(const PlanTotals &totals) {
  return Object{{"layers", withCommas(totals.layers)},
                {"weights", withCommas(totals.weights)},
                {"bytes", humanBytes(totals.bytes)},
                {"bitsPerWeight", totals.getBitsPerWeight()}};
}

/// Each width's totals, with its bytes as a share of `whole`.
static llvm::json::Array describeWidths(const Mix &mix, int64_t whole) {
  llvm::json::Array widths;
  for (const auto &[bits, totals] : mix.byWidth) {
    Object width = describe(totals);
    width["width"] = bits == 0 ? "dense" : counted(bits, "bit");
    width["mark"] = bits == 0 ? "f" : llvm::itostr(bits);
    width["color"] = std::min(bits, kMaxBits + 1);
    width["share"] = getShare(totals.bytes, whole);
    widths.push_back(std::move(width));
  }
  return widths;
}

/// One line for all layers of a kind that differ in nothing but their numbers.
static llvm::json::Array listLines(const Plan &plan, Anchors &anchors) {
  using Line = std::array<std::string, 8>;
  std::map<Line, std::vector<const PlannedLayer *>> lines;
  for (const PlannedLayer &layer : plan.layers) {
    Place place(layer.name);
    const Scheme &scheme = layer.scheme;
    lines[{place.stack, place.kind, formatv("{0} \u00D7 {1}", layer.n, layer.k),
           describeCodes(scheme), describeGroup(scheme),
           nameOf(scheme.floats).str() + (layer.isAssumed ? "*" : ""),
           layer.reason, layer.kernel}]
        .push_back(&layer);
  }
  llvm::json::Array result;
  for (const auto &[line, layers] : lines) {
    const auto &[stack, kind, shape, codes, group, floats, reason, kernel] =
        line;
    std::vector<std::string> names;
    PlanTotals totals;
    for (const PlannedLayer *layer : layers) {
      anchors[layer] = result.size();
      names.push_back(layer->name);
      totals.add(*layer);
    }
    Object entry = describe(totals);
    llvm::json::Array folded;
    for (const FoldedName &name : foldNames(names))
      folded.push_back(printable(name.text));
    entry["names"] = std::move(folded);
    entry["anchor"] = result.size();
    entry["color"] = std::min(layers.front()->scheme.bits, kMaxBits + 1);
    entry["shape"] = shape;
    entry["codes"] = codes;
    entry["group"] = group;
    entry["floats"] = floats;
    entry["reason"] = printable(reason);
    entry["kernel"] = printable(kernel);
    result.push_back(std::move(entry));
  }
  return result;
}

static Object describeCell(const Cell &cell, const Anchors &anchors) {
  const PlannedLayer &first = *cell.first;
  std::string others =
      cell.all.layers > 1
          ? formatv(" and {0:N} more", cell.all.layers - 1).str()
          : "";
  return Object{{"anchor", anchors.lookup(&first)},
                {"name", printable(first.name) + others},
                {"reason", printable(first.reason)},
                {"kernel", printable(first.kernel)},
                {"widths", describeWidths(cell, cell.all.bytes)}};
}

/// For each stack of decoder blocks, a grid with a row for each kind of layer.
static llvm::json::Array drawMaps(const Plan &plan, const Anchors &anchors) {
  ByName<Stack> stacks;
  for (const PlannedLayer &layer : plan.layers) {
    Place place(layer.name);
    Stack &stack = stacks[place.block.empty() ? "" : place.stack + ".*"];
    stack.columnByBlock.try_emplace(place.block);
    Cell &cell = stack.byKindAndBlock[place.kind][place.block];
    cell.first = cell.first ? cell.first : &layer;
    cell.add(layer);
  }
  llvm::json::Array maps;
  for (auto &[name, stack] : stacks) {
    llvm::json::Array blocks, rows;
    for (auto &[block, column] : stack.columnByBlock) {
      column = int64_t(blocks.size());
      blocks.push_back(block);
    }
    for (const auto &[kind, cells] : stack.byKindAndBlock) {
      // Gaps are spans, so the page grows with the layers and not with the
      // grid.
      llvm::json::Array row;
      int64_t next = 0;
      for (const auto &[block, cell] : cells) {
        Object entry = describeCell(cell, anchors);
        int64_t column = stack.columnByBlock.at(block);
        if (column != next)
          entry["gap"] = column - next;
        next = column + 1;
        row.push_back(std::move(entry));
      }
      rows.push_back(
          Object{{"kind", printable(kind)}, {"cells", std::move(row)}});
    }
    maps.push_back(
        Object{{"stack", name.empty() ? "outside the blocks" : printable(name)},
               {"blocks", std::move(blocks)},
               {"rows", std::move(rows)}});
  }
  return maps;
}

/// The largest first, and each bar as a share of that one's.
static llvm::json::Array chartKinds(const Plan &plan, int64_t allBytes) {
  std::map<std::string, Mix> byKind;
  for (const PlannedLayer &layer : plan.layers) {
    byKind[Place(layer.name).fold()].add(layer);
  }
  std::vector<std::pair<std::string, Mix>> kinds(byKind.begin(), byKind.end());
  llvm::sort(kinds, [](const auto &a, const auto &b) {
    return std::tie(b.second.all.bytes, a.first) <
           std::tie(a.second.all.bytes, b.first);
  });
  llvm::json::Array bars;
  for (const auto &[kind, mix] : kinds) {
    Object bar = describe(mix.all);
    bar["kind"] = printable(kind);
    bar["share"] = getShare(mix.all.bytes, allBytes);
    bar["widths"] = describeWidths(mix, kinds.front().second.all.bytes);
    bars.push_back(std::move(bar));
  }
  return bars;
}

static llvm::json::Array listRemarks(const Plan &plan) {
  llvm::json::Array remarks;
  for (auto [heading, names] :
       {std::pair("Unmatched rules", &plan.unmatched),
        std::pair("Tensors outside the layers", &plan.otherTensors),
        std::pair("Settings that kernels do not reproduce",
                  &plan.unreproduced)}) {
    llvm::json::Array folded;
    for (const FoldedName &name : foldNames(*names))
      folded.push_back(printable(name.text));
    if (!folded.empty())
      remarks.push_back(
          Object{{"heading", heading}, {"names", std::move(folded)}});
  }
  return remarks;
}

void qfuse::printPlanHtml(const Plan &plan, raw_ostream &out) {
  Mix mix;
  for (const PlannedLayer &layer : plan.layers)
    mix.add(layer);
  Anchors anchors;
  Object page = describe(mix.all);
  page["input"] = printable(plan.input);
  page["format"] = printable(plan.format);
  page["target"] = plan.target;
  page["isAssumed"] =
      llvm::any_of(plan.layers, std::mem_fn(&PlannedLayer::isAssumed));
  page["widths"] = describeWidths(mix, mix.all.bytes);
  page["lines"] = listLines(plan, anchors);
  page["maps"] = drawMaps(plan, anchors);
  page["kinds"] = chartKinds(plan, mix.all.bytes);
  page["remarks"] = listRemarks(plan);
  renderPage("Plan.html", std::move(page), out);
}
