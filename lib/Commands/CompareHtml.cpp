//===- CompareHtml.cpp - A comparison as a page ---------------------------===//
//
// This gives the data, and Compare.html the markup, which escapes all of it.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Commands/Compared.h"

#include "qfuse/Commands/Page.h"
#include "qfuse/Formats/Mlx.h"
#include "qfuse/Quant/Knapsack.h"
#include "qfuse/Support/Text.h"

using namespace qfuse;
using llvm::json::Object;

namespace {
/// Places sizes and divergences in the chart's box, the latter logarithmically.
struct Axes {
  explicit Axes(ArrayRef<Cost> points);
  std::string x(double bytes) const {
    return formatv("{0:F1}", 70 + 600 * bytes / mostBytes);
  }
  std::string y(double divergence) const {
    double height =
        (std::log10(std::max(divergence, 1e-30)) - lowest) / (highest - lowest);
    return formatv("{0:F1}", 300 - 280 * std::max(height, 0.0));
  }

  double mostBytes = 1;
  /// Powers of ten.
  int lowest = 0, highest = -9;
};
} // namespace

Axes::Axes(ArrayRef<Cost> points) {
  for (Cost point : points) {
    mostBytes = std::max(mostBytes, 1.08 * double(point.bytes));
    if (point.divergence <= 0)
      continue;
    lowest = std::min(lowest, int(std::floor(std::log10(point.divergence))));
    highest = std::max(highest, int(std::ceil(std::log10(point.divergence))));
  }
  highest = std::max(highest, lowest + 1);
}

/// What other widths would give an input, if each bit more quarters a layer's
/// divergence. The whole model's divergence sets the level.
static std::vector<Cost> modelCurve(const Json &report, const char *key) {
  std::vector<std::vector<Cost>> layers;
  int64_t least = 0, most = 0;
  double sum = 0;
  for (const Json &layer : report["layers"]) {
    const Json &own = layer[key];
    if (own.is_null())
      continue;
    int64_t bytes = own["bytes"], bits = own["bits"], weights = own["weights"];
    double divergence = own.value("divergence", 0.0);
    std::vector<Cost> &costs = layers.emplace_back();
    for (int64_t width : divergence > 0 ? ArrayRef(kMlxWidths) : ArrayRef(bits))
      costs.push_back(
          {bytes + weights * (width - bits) / 8,
           divergence > 0
               ? divergence *
                     std::pow((std::exp2(bits) - 1) / (std::exp2(width) - 1), 2)
               : 0});
    least += costs.front().bytes;
    most += costs.back().bytes;
    sum += divergence;
  }
  constexpr int64_t kPoints = 24;
  std::vector<Cost> curve;
  // Near two bits errors compound, so the curve starts later.
  for (int64_t point = kPoints / 6; point <= kPoints && sum > 0; ++point) {
    Cost total = {0, 0};
    for (auto [costs, chosen] :
         llvm::zip(layers, spendBudget(layers, least + (most - least) * point /
                                                           kPoints))) {
      total.bytes += costs[chosen].bytes;
      total.divergence += costs[chosen].divergence / sum *
                          report["text"][key]["divergence"].get<double>();
    }
    curve.push_back(total);
  }
  return curve;
}

static Object drawChart(const Json &report) {
  std::vector<Cost> all;
  std::map<std::string, std::pair<Cost, std::vector<Cost>>> inputs;
  for (const char *key : {"a", "b"}) {
    auto &[point, curve] = inputs[key];
    point = {report["total"][key]["bytes"], report["text"][key]["divergence"]};
    curve = modelCurve(report, key);
    all.push_back(point);
    llvm::append_range(all, curve);
  }
  Axes axes(all);
  llvm::json::Array series, sizes, levels;
  for (const auto &[key, input] : inputs) {
    const auto &[point, curve] = input;
    std::string line;
    for (Cost cost : curve)
      line += axes.x(double(cost.bytes)) + "," + axes.y(cost.divergence) + " ";
    series.push_back(Object{
        {"key", key},
        {"label", StringRef(key).upper() + (point.divergence > 0 ? "" : ": 0")},
        {"x", axes.x(double(point.bytes))},
        {"y", axes.y(point.divergence)},
        {"line", line}});
  }
  auto step = int64_t(std::pow(10, std::floor(std::log10(axes.mostBytes))));
  step =
      std::max<int64_t>(axes.mostBytes < 3 * double(step) ? step / 2 : step, 1);
  for (int64_t bytes = step; double(bytes) < axes.mostBytes; bytes += step)
    sizes.push_back(
        Object{{"x", axes.x(double(bytes))}, {"label", humanBytes(bytes)}});
  for (int power = axes.lowest; power <= axes.highest; ++power)
    levels.push_back(Object{{"y", axes.y(std::pow(10, power))},
                            {"label", Json(std::pow(10, power)).dump()}});
  return Object{{"series", std::move(series)},
                {"sizes", std::move(sizes)},
                {"levels", std::move(levels)}};
}

/// A grid with a row for each kind of layer, and a column for each decoder
/// block.
static std::optional<Object> drawSensitivities(const Json &report,
                                               const char *key) {
  struct Spot {
    double divergence = 0;
    int64_t bytes = 0, bits = 0;
    std::string name;
    double getRate() const {
      return std::max(divergence, 1e-12) / double(bytes);
    }
  };
  ByName<ByName<Spot>> spots;
  ByName<bool> blocks;
  for (const Json &layer : report["layers"]) {
    if (!layer[key].contains("divergence"))
      continue;
    Place place(layer["name"].get<std::string>());
    blocks[place.block] = true;
    Spot &spot = spots[place.kind][place.block];
    spot = {spot.divergence + layer[key]["divergence"].get<double>(),
            spot.bytes + layer[key]["bytes"].get<int64_t>(), layer[key]["bits"],
            layer["name"]};
  }
  if (spots.empty())
    return std::nullopt;

  std::vector<double> rates;
  for (const ByName<Spot> &row : llvm::make_second_range(spots))
    for (const Spot &spot : llvm::make_second_range(row))
      rates.push_back(spot.getRate());
  double usual = medianOf(rates);
  llvm::json::Array rows;
  for (const auto &[kind, row] : spots) {
    llvm::json::Array cells;
    for (const std::string &block : llvm::make_first_range(blocks)) {
      auto found = row.find(block);
      if (found == row.end()) {
        cells.push_back(Object{{"shade", "none"}, {"bits", ""}, {"title", ""}});
        continue;
      }
      const Spot &spot = found->second;
      cells.push_back(Object{
          {"shade",
           std::clamp<int64_t>(
               std::lround(std::log2(spot.getRate() / usual)) + 3, 0, 6)},
          {"bits", spot.bits},
          {"title", formatv("{0}: KL {1:e1} in {2}", printable(spot.name),
                            spot.divergence, humanBytes(spot.bytes))
                        .str()}});
    }
    rows.push_back(
        Object{{"kind", printable(kind)}, {"cells", std::move(cells)}});
  }
  return Object{{"label", StringRef(key).upper()},
                {"blocks", llvm::json::Array(llvm::make_first_range(blocks))},
                {"rows", std::move(rows)}};
}

static llvm::json::Array describeTable(const ReportTable &table) {
  llvm::json::Array rows;
  for (const std::vector<std::string> &row : table) {
    llvm::json::Array cells;
    for (auto [cell, heading] : llvm::zip(row, table.front()))
      cells.push_back(Object{
          {"text", printable(rows.empty() ? StringRef(cell).ltrim('>') : cell)},
          {"isNumber", heading.starts_with('>')}});
    rows.push_back(Object{{"cells", std::move(cells)}});
  }
  return rows;
}

void qfuse::printComparisonHtml(const Json &report, raw_ostream &out) {
  llvm::json::Array maps;
  for (const char *key : {"a", "b"})
    if (std::optional<Object> map = drawSensitivities(report, key))
      maps.push_back(std::move(*map));
  Object page = drawChart(report);
  page["maps"] = std::move(maps);
  page["models"] = describeTable(tabulateModels(report));
  page["layers"] = describeTable(tabulateLayers(report));
  renderPage("Compare.html", std::move(page), out);
}
