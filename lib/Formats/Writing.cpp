//===- Writing.cpp - What a new checkpoint needs beside its codes ---------===//

#include "qfuse/Formats/Writing.h"

#include "qfuse/Formats/Conventions.h"
#include "qfuse/Formats/Mlx.h"
#include "qfuse/Support/Regex.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

using namespace qfuse;

Scheme Written::findUsualScheme() const {
  std::map<std::string, std::pair<int64_t, Scheme>> counts;
  for (const Layer &layer : layers)
    if (!layer.scheme.isDense())
      ++counts.try_emplace(layer.scheme.str(), 0, layer.scheme)
            .first->second.first;
  return std::ranges::max_element(
             counts, {}, [](const auto &entry) { return entry.second.first; })
      ->second.second;
}

std::optional<ExpertName> ExpertName::parse(StringRef layer) {
  static const llvm::Regex kApart(
      R"(^(.*\.)experts\.([0-9]+)\.(gate|up|down)_proj$)");
  static const llvm::Regex kFused(
      R"(^(.*\.)experts\.(gate_up|down)_proj\[([0-9]+)\]$)");
  SmallVector<StringRef> groups;
  bool isFused = kFused.match(layer, &groups);
  if (!isFused && !kApart.match(layer, &groups))
    return std::nullopt;
  ExpertName name{.prefix = groups[1].str(), .isFused = isFused};
  if (!llvm::to_integer(groups[isFused ? 3 : 2], name.number, 10))
    return std::nullopt;
  for (StringRef word : llvm::split(groups[isFused ? 2 : 3], '_'))
    name.projections.push_back((word + "_proj").str());
  return name;
}

std::string qfuse::getJoinedName(StringRef layer) {
  static constexpr std::pair<StringRef, StringRef> kJoined[] = {
      {"q_proj", "qkv_proj"},        {"k_proj", "qkv_proj"},
      {"v_proj", "qkv_proj"},        {"gate_proj", "gate_up_proj"},
      {"up_proj", "gate_up_proj"},   {"w1", "gate_up_proj"},
      {"w3", "gate_up_proj"},        {"in_proj_qkv", "in_proj_qkvz"},
      {"in_proj_z", "in_proj_qkvz"}, {"in_proj_b", "in_proj_ba"},
      {"in_proj_a", "in_proj_ba"}};
  if (std::optional<ExpertName> expert = ExpertName::parse(layer))
    return expert->prefix + "experts";
  auto [parent, last] = layer.rsplit('.');
  for (auto [own, joined] : kJoined)
    if (last == own)
      return (parent + "." + joined).str();
  return layer.str();
}

/// Those of vLLM's fast kernels, which also need symmetric codes.
static constexpr int64_t kVllmWidths[] = {4, 8};

static constexpr Menu kMenus[] = {
    {"mlx", R"({"quantization": {"bits": 4, "group_size": 64}})", &kMlxCodec,
     kMlxWidths, OffsetKind::Bias},
    {"gptq", R"({"quant_method": "gptq", "bits": 4, "group_size": 64})",
     &kGptqCodec, kVllmWidths, OffsetKind::None, /*isForVllm=*/true},
    {"compressed-tensors",
     R"({"quant_method": "compressed-tensors", "config_groups": {"W4A16": ["Linear"]}})",
     &kCompressedTensorsCodec, kVllmWidths, OffsetKind::None,
     /*isForVllm=*/true}};

Expected<const Menu *> Menu::find(StringRef format) {
  for (const Menu &menu : kMenus)
    if (format.empty() || format == menu.format)
      return &menu;
  return fail(
      "--format '{0}': with --budget, expected one of {1}", format,
      llvm::join(llvm::map_range(kMenus, std::mem_fn(&Menu::format)), ", "));
}

SmallVector<Scheme> Menu::list(const Written::Layer &layer,
                               FloatKind scales) const {
  if (isForVllm &&
      (layer.kind != LayerKind::Linear ||
       Regex::matchesBuiltIn(
           guessDense(kOutsideLanguageModel).pattern.value_or(""), layer.name)))
    return {};
  std::optional<ExpertName> expert = ExpertName::parse(layer.name);
  int64_t n = layer.n / (expert ? std::ssize(expert->projections) : 1);
  SmallVector<Scheme> schemes;
  for (int64_t bits : widths)
    for (int64_t group : kMlxGroups) // vLLM's are the same.
      if (Scheme scheme = {bits, group, offset, scales};
          layer.k % group == 0 &&
          !errorToBool(codec->declare(scheme, n, layer.k).takeError()))
        schemes.push_back(scheme);
  return schemes;
}

int64_t qfuse::countHeaderBytes(StringRef name, size_t rank) {
  constexpr int64_t kKeysAndOffsets = 76, kSize = 9;
  return int64_t(Json(name).dump().size() + kSize * rank) + kKeysAndOffsets;
}

int64_t Menu::countBytes(const Written::Layer &layer) const {
  // Experts may be written apart, and under names that are a little longer.
  std::optional<ExpertName> expert = ExpertName::parse(layer.name);
  int64_t pieces = expert ? std::ssize(expert->projections) : 1;
  std::string prefix = layer.name + (expert ? ".switch." : ".");
  int64_t n = layer.n / pieces, bytes = 0;
  std::vector<Tensor> tensors = {
      {"weight", dtypeOf(layer.scheme.floats), {n, layer.k}}};
  if (!layer.scheme.isDense())
    tensors = cantFail(codec->declare(layer.scheme, n, layer.k));
  if (!layer.scheme.isDense() && llvm::is_contained(codec->parts, "g_idx"))
    tensors.push_back({"g_idx", "I32", {layer.k}});
  for (const Tensor &tensor : tensors)
    bytes += tensorBytes(tensor.dtype, tensor.shape).value_or(0) +
             countHeaderBytes(prefix + tensor.name, tensor.shape.size() + 1);
  return pieces * bytes;
}
