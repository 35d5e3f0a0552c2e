//===- CompareTables.cpp - A comparison for people ------------------------===//

#include "qfuse/Commands/Compared.h"

#include "qfuse/Commands/Page.h"
#include "qfuse/Support/Text.h"

#include <set>

using namespace qfuse;

/// One input's cells for some layers together.
static std::vector<std::string> sumUp(ArrayRef<const Json *> layers,
                                      const char *key, bool hasDivergences) {
  std::set<std::string> schemes;
  int64_t bytes = 0, weights = 0;
  double seconds = 0, squares = 0, errorSquares = 0;
  std::optional<double> divergence;
  for (const Json *layer : layers) {
    const Json &own = (*layer)[key];
    if (own.is_null())
      continue;
    schemes.insert(own["scheme"]);
    bytes += own["bytes"].get<int64_t>();
    weights += own["weights"].get<int64_t>();
    seconds += own["seconds"].get<double>();
    squares += own["squares"].get<double>();
    if (!own["error"].is_null())
      errorSquares += std::pow(own["error"].get<double>(), 2) *
                      own["squares"].get<double>();
    if (own.contains("divergence"))
      divergence = divergence.value_or(0) + own["divergence"].get<double>();
  }
  std::vector<std::string> cells = {"absent", "", "", ""};
  if (!schemes.empty())
    cells = {schemes.size() == 1 ? *schemes.begin()
                                 : formatv("mixed, {0:F2} bits per weight",
                                           8 * double(bytes) / double(weights))
                                       .str(),
             withCommas(bytes),
             squares > 0
                 ? formatv("{0:P2}", std::sqrt(errorSquares / squares)).str()
                 : "-",
             formatv("{0:F1}", 1e6 * seconds)};
  if (hasDivergences)
    cells.push_back(divergence ? formatv("{0:F5}", *divergence).str() : "-");
  return cells;
}

ReportTable qfuse::tabulateLayers(const Json &report) {
  ByName<std::vector<const Json *>> folded;
  std::vector<const Json *> all;
  for (const Json &layer : report["layers"]) {
    folded[Place(layer["name"].get<std::string>()).fold()].push_back(&layer);
    all.push_back(&layer);
  }
  auto hasDivergences = [&](const char *key) {
    return llvm::any_of(all, [&](const Json *layer) {
      return (*layer)[key].contains("divergence");
    });
  };
  ReportTable table = {{"layer", ">count"}};
  for (const char *key : {"a", "b"}) {
    table[0].insert(table[0].end(),
                    {StringRef(key).upper(), ">bytes", ">error", ">time (us)"});
    if (hasDivergences(key))
      table[0].emplace_back(">KL alone");
  }
  auto addRow = [&](const std::string &name, ArrayRef<const Json *> layers) {
    table.push_back({name, withCommas(std::ssize(layers))});
    for (const char *key : {"a", "b"})
      llvm::append_range(table.back(), sumUp(layers, key, hasDivergences(key)));
  };
  for (const auto &[name, layers] : folded)
    addRow(layers.size() == 1 ? (*layers[0])["name"].get<std::string>() : name,
           layers);
  addRow("total", all);
  return table;
}

ReportTable qfuse::tabulateModels(const Json &report) {
  const Json &text = report["text"];
  auto spell = [](const char *format, const Json &number) {
    return formatv(format, number.get<double>()).str();
  };
  ReportTable table = {
      {formatv("on {0:N} tokens", text["tokens"].get<int64_t>()), ">bytes",
       ">KL divergence", ">same top token", ">perplexity"},
      {"reference: " + text["reference"].get<std::string>(), "", "", "",
       spell("{0:F3}", text["perplexity"])}};
  for (const char *key : {"a", "b"})
    table.push_back({StringRef(key).upper() + ": " +
                         report["inputs"][key].get<std::string>(),
                     withCommas(report["total"][key]["bytes"]),
                     spell("{0:F5}", text[key]["divergence"]),
                     spell("{0:P1}", text[key]["same_top_token"]),
                     spell("{0:F3}", text[key]["perplexity"])});
  return table;
}

static void printTable(const ReportTable &rows, raw_ostream &out) {
  TextTable table(rows.front());
  for (const std::vector<std::string> &row : llvm::drop_begin(rows))
    table.add(row);
  table.print(out);
}

void qfuse::printComparisonText(const Json &report, raw_ostream &out) {
  printTable(tabulateLayers(report), out);
  if (report.contains("text"))
    printTable(tabulateModels(report), out << "\n");
}
