//===- GgufConfig.h - Turning a GGUF file's keys into a config ------------===//

#ifndef QFUSE_MODELS_GGUFCONFIG_H
#define QFUSE_MODELS_GGUFCONFIG_H

#include "qfuse/Models/SubmodelBuilder.h"

namespace qfuse {

using Renaming = std::pair<StringRef, StringRef>;

/// Takes each key out of `left` as it goes into `config`.
struct ConfigWriter {
  Json take(StringRef key) {
    Json value = left.value(key.str(), Json());
    left.erase(key.str());
    return value;
  }
  /// 0 unless it is a count.
  static int64_t countOf(const Json &value) {
    return value.is_number_integer() && value >= 0 && value <= kMaxDimension
               ? value.get<int64_t>()
               : 0;
  }
  void put(const std::string &path, Json value) {
    if (!value.is_null())
      config[Json::json_pointer(path)] = std::move(value);
  }
  /// Whether that decoder block has a tensor of this name.
  bool has(int64_t block, StringRef name) const {
    return checkpoint.find(formatv("blk.{0}.{1}", block, name).str()) !=
           nullptr;
  }
  void putLayerTypes(const Json &flags, StringRef ifSet, int64_t count);
  Error putRope();

  const Checkpoint &checkpoint;
  Json left = Json::object(), config = Json::object();
  /// With the prediction heads.
  int64_t blocks = 0;
};

/// What one `general.architecture` means.
struct GgufFamily {
  StringRef name, modelType;
  /// Takes the keys that need more than another name, and adds what is implied.
  void (*put)(ConfigWriter &) = nullptr;
};
/// By default, the name is the `model_type`.
GgufFamily findGgufFamily(StringRef name);

/// As the config had it, before it was rounded to f32.
Json restoreDecimal(const SortedJson &value);

/// Makes `config`, a language model's, that of the whole model.
Error addGgufTower(const Checkpoint &checkpoint, Json &config);

} // namespace qfuse

#endif // QFUSE_MODELS_GGUFCONFIG_H
