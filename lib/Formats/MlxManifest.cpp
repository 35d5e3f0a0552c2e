//===- MlxManifest.cpp - MLX tensors with an artifact manifest ------------===//
//
// `resolvedMap` gives each module's width. Nearly all else restates it, and is
// checked. The digests of files and tensors are kept for `qfuse verify`; what a
// module's digest covers is not known.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Mlx.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SHA256.h"

using namespace qfuse;

namespace {

struct Totals {
  int64_t bytes = 0, prefixes = 0, tensors = 0;
};

} // namespace

/// SHA-256 of compact JSON with its keys in bytewise order.
static std::string digest(const Json &map) {
  std::string text = SortedJson(map).dump();
  return llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(text)),
                     /*LowerCase=*/true);
}

static Tensor readTensor(Keys keys, QuantConfig &config) {
  Tensor tensor{.name = keys.string("name"), .dtype = keys.string("dtype")};
  llvm::append_range(tensor.shape, keys.integers("shape", 1, kMaxDimension));
  if (tensor.shape.size() != 2)
    keys.reject("shape", "of '" + tensor.name + "' must have two sizes");
  tensor.shape.resize(2, 1);
  tensor.bytes = tensorBytes(tensor.dtype, tensor.shape).value_or(0);
  keys.restates("bytes", tensor.bytes, "the shape of '" + tensor.name + "'");
  if (std::string sha256 = keys.as(KeyUse::Checked).string("sha256", "");
      !sha256.empty())
    config.digests.push_back({tensor.name, sha256});
  return tensor;
}

/// Reads one module's record into `config`; returns its bytes.
static int64_t readPrefix(Keys keys, StringRef name, int64_t bits,
                          QuantConfig &config) {
  keys.restates("bits", bits, "'resolvedMap' for '" + name.str() + "'");
  int64_t group = keys.oneOf("groupSize", kMlxGroups, config.defaultGroup);
  keys.provenance({"sha256"});
  std::map<std::string, Tensor> parts;
  for (const Keys &record : keys.objects("tensors")) {
    config.tensors.push_back(readTensor(record, config));
    parts[config.tensors.back().name] = config.tensors.back();
  }
  const Tensor &weight = parts[(name + ".weight").str()];
  const Tensor &scales = parts[(name + ".scales").str()];
  const Tensor &biases = parts[(name + ".biases").str()];
  if (parts.size() != 3 || weight.dtype != "U32" || !scales.floatKind() ||
      biases.dtype != scales.dtype || biases.shape != scales.shape) {
    keys.reject("tensors", "of '" + name +
                               "' must be a U32 weight, and float "
                               "scales and biases that are alike");
    return 0;
  }
  int64_t n = scales.shape[0], k = scales.shape[1] * group;
  if (weight.shape != Shape{n, k * bits / 32} || k > kMaxDimension)
    keys.reject("tensors",
                formatv("gives '{0}' the shape {1}, expected [{2}, {3}] "
                        "for {4} bits in groups of {5}",
                        weight.name, printShape(weight.shape), n, k * bits / 32,
                        bits, group));
  int64_t bytes = weight.bytes + scales.bytes + biases.bytes;
  keys.restates("bytes", bytes, "the sum for '" + name.str() + "'");

  config.layers.push_back(
      {name.str(), n, k, /*bias=*/false, scales.floatKind()});
  config.rules.push_back({.action = RuleAction::Quantize,
                          .origin = "resolvedMap",
                          .name = name.str(),
                          .bits = bits,
                          .group = group});
  return bytes;
}

static void checkTotals(Keys &keys, std::map<std::string, Totals> totals) {
  if (!keys.has("widthTotals"))
    return;
  keys.as(KeyUse::Checked)
      .forEachEntry("widthTotals", [&](StringRef width, Keys entry) {
        Keys stated = entry.object(width);
        Totals sum = totals[width.str()];
        totals.erase(width.str());
        stated.restates("bytes", sum.bytes, "'prefixes'");
        stated.restates("prefixCount", sum.prefixes, "'prefixes'");
        stated.restates("tensorCount", sum.tensors, "'prefixes'");
      });
  for (const auto &[width, sum] : totals)
    keys.reject("widthTotals",
                formatv("lacks '{0}', of {1} bytes", width, sum.bytes));
}

/// The manifest covers only part of the artifact, so these are lower bounds.
static void checkFiles(Keys root, QuantConfig &config) {
  std::map<std::string, std::pair<int64_t, std::string>> files;
  for (Keys file : root.objects("files"))
    files[file.string("file")] = {file.integer("bytes", 0, INT64_MAX),
                                  file.string("sha256")};
  int64_t bytes = 0;
  for (const Tensor &tensor : config.tensors)
    bytes += tensor.bytes;
  Keys artifact = root.object("artifact");
  artifact.integer("bytes", bytes, INT64_MAX, bytes);
  artifact.integer("tensorCount", std::ssize(config.tensors), INT64_MAX, 0);
  if (auto file = files.find(artifact.string("file", ""));
      file != files.end()) {
    artifact.restates("bytes", file->second.first, "'files'");
    artifact.restates("sha256", file->second.second, "'files'");
  }
  for (auto [key, name] : {std::pair("configSHA256", "config.json"),
                           std::pair("tokenizerSHA256", "tokenizer.json")}) {
    if (files.contains(name))
      root.restates(key, files[name].second, "'files'");
    files.try_emplace(name, 0, root.string(key, ""));
  }
  files.try_emplace(artifact.string("file", ""), 0,
                    artifact.string("sha256", ""));
  for (const auto &[name, record] : files)
    if (!name.empty() && !record.second.empty())
      config.digests.push_back({name, record.second, /*isFile=*/true});
}

QuantConfig qfuse::importMlxManifest(Keys root) {
  root.as(KeyUse::Checked).oneOf("schemaVersion", {2});
  root.provenance({"converter", "createdAt", "engineCheck", "metadata",
                   "profile", "source", "tokenizerValidation", "validation"});
  Keys keys = root.object("quantization");
  QuantConfig config{.isRecord = true};
  keys.refuseOtherThan("mode", {"affine"});
  Rule defaults = readMlxDefaults(keys, "defaultBits", "groupSize", config);
  keys.provenance({"policy"});

  std::map<std::string, int64_t> widths;
  keys.forEachEntry("resolvedMap", [&](StringRef name, Keys entry) {
    widths[name.str()] = entry.oneOf(name, kMlxWidths);
  });
  if (const Json *map = keys.peek("resolvedMap"))
    keys.restates("resolvedMapSHA256", digest(*map), "'resolvedMap'");

  std::map<std::string, Totals> totals;
  for (Keys prefix : keys.objects("prefixes")) {
    std::string name = prefix.string("prefix");
    auto width = widths.extract(name);
    if (!width) {
      prefix.reject("prefix",
                    "is '" + name +
                        "', which is repeated or not in 'resolvedMap'");
      break;
    }
    Totals &sum = totals["q" + llvm::itostr(width.mapped())];
    sum.bytes += readPrefix(prefix, name, width.mapped(), config);
    sum.prefixes += 1;
    sum.tensors += 3;
  }
  for (const auto &[name, bits] : widths)
    keys.reject("prefixes", "lacks '" + name + "', which 'resolvedMap' has");
  checkTotals(keys, std::move(totals));
  checkFiles(root.as(KeyUse::Checked), config);

  config.rules.push_back(
      {.action = RuleAction::Skip, .origin = "not in resolvedMap"});
  config.rules.push_back(defaults);
  return config;
}
