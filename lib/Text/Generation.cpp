//===- Generation.cpp - A checkpoint's defaults for sampling --------------===//

#include "qfuse/Text/Generation.h"

namespace qfuse::text {

static float readNumber(Keys keys, StringRef key, float most, float usual) {
  const Json *value = keys.peek(key);
  if (value && value->is_number() && *value >= 0 && *value <= most)
    return value->get<float>();
  if (value)
    keys.reject(key, formatv("is {0}, expected a number from 0 to {1:F0}",
                             excerpt(*value), most));
  return usual;
}

/// The fallbacks are transformers' defaults.
Expected<Generation> Generation::read(const Json &config, StringRef file) {
  constexpr float kHottest = 1e6;
  KeyLedger ledger(file.str());
  Keys keys(ledger, config);
  Generation result;
  float temperature = readNumber(keys, "temperature", kHottest, 1);
  result.sampling = {
      .temperature = keys.boolean("do_sample", false) ? temperature : 0,
      .topP = readNumber(keys, "top_p", 1, 1),
      .minP = readNumber(keys, "min_p", 1, 0),
      .repetitionPenalty = float(keys.real("repetition_penalty", 1)),
      .topK = std::max(int32_t(keys.integer("top_k", -1, INT32_MAX, 50)), 0),
      .minTokens = int32_t(keys.integer("min_new_tokens", 0, INT32_MAX, 0)),
      .maxTokens = int32_t(keys.integer("max_new_tokens", 1, INT32_MAX, 0))};
  for (StringRef key : {"suppress_tokens", "begin_suppress_tokens"})
    for (int64_t token : keys.integers(key, 0, INT32_MAX))
      result.biases.push_back(
          {int32_t(token), -INFINITY, key.starts_with("begin")});
  const Json *stops = keys.peek("stop_strings");
  result.stopStrings = stops && stops->is_string()
                           ? std::vector{keys.string("stop_strings")}
                           : keys.strings("stop_strings");
  QFUSE_TRY(ledger.takeError());
  return result;
}

/// The converter keeps the numbers, but not `do_sample`.
Expected<Generation> Generation::readGguf(Json keys) {
  keys["do_sample"] =
      llvm::any_of(std::array{"temp", "top_k", "top_p", "min_p"},
                   [&](const char *key) { return keys.contains(key); });
  for (auto [name, own] : {std::pair("temperature", "temp"),
                           {"repetition_penalty", "penalty_repeat"}}) {
    Json value = keys.value(own, Json());
    keys[name] = value;
  }
  return read(keys, "the GGUF file's general.sampling");
}

SamplingTables Generation::write(TableWriter &writer,
                                 const std::vector<int32_t> &stopTokens,
                                 int64_t vocabulary) const {
  std::vector<Bias> known = biases;
  llvm::erase_if(known, [&](Bias bias) { return bias.token >= vocabulary; });
  SamplingTables tables = sampling;
  tables.biases = writer.add(known);
  tables.stopTokens = writer.add(stopTokens);
  return tables;
}

} // namespace qfuse::text
