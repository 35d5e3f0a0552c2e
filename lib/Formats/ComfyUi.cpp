//===- ComfyUi.cpp - ComfyUI's single files of scaled FP8 -----------------===//
//
//     W[n, k] = weight[n, k] * scale_weight
//
// They have no config, so the tensors stand in for one of the `fp8` format.
// Newer files name the scale `weight_scale`, and may keep each layer's settings
// as JSON in the bytes of `comfy_quant`.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Format.h"

using namespace qfuse;

/// ComfyUI's other formats have the same names, for scales in another order.
static Error checkSettings(const Tensor &tensor) {
  QFUSE_ASSIGN(std::string text,
               tensor.file->readString(
                   tensor.offset, std::min<int64_t>(tensor.bytes, 1 << 16)));
  QFUSE_ASSIGN(Json settings,
               parseJson(text, tensor.file->path + ": '" + tensor.name + "'"));
  Json format = settings.value("format", Json());
  if (format == "float8_e4m3fn" || format == "float8_e5m2")
    return Error::success();
  return tensor.reject("names ComfyUI's format " + excerpt(format) +
                       ", and qfuse supports only its scaled FP8");
}

Expected<std::optional<Document>>
qfuse::inferComfyUiConfig(const Checkpoint &checkpoint) {
  Json settings = Json::object();
  for (const auto &[name, tensor] : checkpoint.tensors) {
    auto [layer, part] = StringRef(name).rsplit('.');
    if (part == "comfy_quant")
      QFUSE_TRY(checkSettings(tensor));
    if (part == "scale_input" || part == "input_scale")
      settings["activation_scheme"] = "static";
    if (part != "scale_weight" &&
        (part != "weight_scale" || llvm::product_of(tensor.shape) != 1))
      continue;
    const Tensor *weight = checkpoint.find(getTensorName(layer, "weight"));
    if (weight && StringRef(weight->dtype).starts_with("F8"))
      settings.emplace("fmt", weight->dtype == "F8_E5M2" ? "e5m2" : "e4m3");
  }
  if (!settings.contains("fmt"))
    return std::nullopt;
  settings["quant_method"] = "fp8";
  return Document{checkpoint.path, std::move(settings)};
}
