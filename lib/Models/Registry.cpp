//===- Registry.cpp - Finding an architecture by its model_type -----------===//

#include "qfuse/Models/Architecture.h"

#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

static constexpr std::pair<StringRef, Declare *> kArchitectures[] = {
    {"bert", declareBert},
    {"deepseek_v3", declareDeepSeek},
    {"gemma3", declareGemma3},
    {"gemma3_text", declareGemma3},
    {"gemma4", declareGemma4},
    {"gemma4_text", declareGemma4},
    {"glm4_moe", declareGlm4Moe},
    {"glm4_moe_lite", declareDeepSeek},
    {"gpt2", declareGpt2},
    {"gpt_oss", declareGptOss},
    {"granite", declareGranite},
    {"internlm2", declareInternLm2},
    {"internvl_chat", declareInternVl},
    {"kimi_k2", declareDeepSeek},
    {"kimi_k25", declareKimiK25},
    {"lfm2", declareLfm2},
    {"llama", declareLlama},
    {"ministral3", declareMistral3},
    {"mistral", declareLlama},
    {"mistral3", declareMistral3},
    {"mixtral", declareMixtral},
    {"phi3", declarePhi3},
    {"qwen2", declareLlama},
    {"qwen3", declareLlama},
    {"qwen3_5", declareQwen35},
    {"qwen3_5_moe", declareQwen35},
    {"qwen3_5_moe_text", declareQwen35},
    {"qwen3_5_text", declareQwen35},
    {"qwen3_moe", declareQwen3Moe},
    {"qwen3_next", declareQwen3Next},
    {"qwen3_vl", declareQwen3Vl},
    {"qwen3_vl_moe", declareQwen3VlMoe},
    {"qwen3_vl_moe_text", declareQwen3VlMoe},
    {"qwen3_vl_text", declareQwen3Vl},
    {"roberta", declareBert},
    {"smollm3", declareSmolLm3},
    {"step3p5", declareStep35},
    {"step3p7", declareStep37},
    {"xlm-roberta", declareBert},
};

const Tensor *Storage::findTensor(StringRef piece) const {
  if (checkpoint)
    for (const auto &[name, tensor] : checkpoint->tensors)
      if (StringRef(name).contains(piece))
        return &tensor;
  return nullptr;
}

const Tensor *Storage::findTensorUnder(const Submodel &submodel,
                                       StringRef start) const {
  if (!checkpoint)
    return nullptr;
  for (const Spelling &spelling : submodel.spellings) {
    std::string own = spelling.apply(start);
    if (auto next = checkpoint->tensors.lower_bound(own);
        next != checkpoint->tensors.end() && next->first.starts_with(own))
      return &next->second;
  }
  return nullptr;
}

std::string qfuse::getArchitectureName(const Json &config) {
  Json type = config.value("model_type", Json());
  return type.is_string() ? type.get<std::string>() : "";
}

static Declare *findArchitecture(const Json &config) {
  for (auto [type, declare] : kArchitectures)
    if (getArchitectureName(config) == type)
      return declare;
  return nullptr;
}

bool qfuse::isKnownArchitecture(const Json &config) {
  return findArchitecture(config) != nullptr;
}

Expected<Architecture> qfuse::readArchitecture(const Document &config,
                                               const Storage &storage) {
  Declare *declare = findArchitecture(config.root);
  if (!declare)
    return fail("{0}: 'model_type' is {1}, an architecture that qfuse does not "
                "know\nnote: it knows {2}",
                config.path, excerpt(config.root.value("model_type", Json())),
                llvm::join(llvm::make_first_range(kArchitectures), ", "));
  auto root = std::make_shared<const Json>(config.root);
  auto ledger = std::make_shared<KeyLedger>(config.path);
  Architecture architecture{config.path, declare(Keys(*ledger, *root), storage),
                            root, ledger};
  QFUSE_TRY(ledger->takeError());
  return architecture;
}

std::optional<FloatKind> qfuse::findModelType(const Json &config) {
  for (const char *key : {"dtype", "torch_dtype"})
    if (Json type = config.value(key, Json()); type.is_string())
      return parseFloatKind(type.get<std::string>());
  for (const char *key : {"text_config", "llm_config"})
    if (Json nested = config.value(key, Json()); nested.is_object())
      return findModelType(nested);
  return std::nullopt;
}
