//===- Computation.cpp - What an object does with its weights -------------===//

#include "qfuse/Weights/Computation.h"

#include "qfuse/Dialect/Ops.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

Computation Computation::of(mlir::ModuleOp module) {
  Computation result;
  std::map<std::string, std::string> graphs;
  for (EntryOp entry : module.getOps<EntryOp>()) {
    std::string digest = entry.getDigest().value_or("").str();
    if (entry.getTower())
      result.towerDigest = digest;
    else if (!entry.getModel())
      graphs[entry.getFunction().str()] = digest;
  }
  result.graphDigests = llvm::join(llvm::make_second_range(graphs), ",");
  EntryOp text = EntryOp::find<LanguageAttr>(module);
  if (!text)
    return result;
  std::vector<std::string> outputs(text.hasLogits(), "logits");
  for (int32_t state : text.getLanguage().getHidden().asArrayRef())
    outputs.push_back(formatv("hidden:{0}", state));
  if (text.getPooling() && text.getPoolingAttr().getLabels() == 0)
    outputs.emplace_back("embedding");
  if (std::optional<ArrayRef<int64_t>> blocks = text.getBlocks())
    outputs.push_back(
        formatv("blocks:{0:$[:]}", llvm::iterator_range(*blocks)));
  result.textDigest = text.getDigest().value_or("");
  result.textOutputs = llvm::join(outputs, ",");
  llvm::append_range(result.stopTokens,
                     text.getLanguage().getStopTokens().asArrayRef());
  llvm::sort(result.stopTokens);
  return result;
}

Computation Computation::read(Keys keys) {
  Computation result{keys.string("text", ""), keys.string("tower", ""),
                     keys.string("graphs", ""), keys.string("outputs", "")};
  llvm::append_range(result.stopTokens,
                     keys.integers("stop_tokens", INT32_MIN, INT32_MAX));
  return result;
}

Json Computation::toJson() const {
  return {{"text", textDigest},
          {"tower", towerDigest},
          {"graphs", graphDigests},
          {"outputs", textOutputs},
          {"stop_tokens", stopTokens}};
}

std::string Computation::getOutputs() const {
  if (towerDigest.empty())
    return textOutputs;
  return textOutputs.empty() ? "image" : textOutputs + ",image";
}

Error Computation::checkServes(const Computation &wanted, StringRef input,
                               StringRef object) const {
  bool wantsText = !wanted.textDigest.empty(),
       wantsTower = !wanted.towerDigest.empty();
  if ((wantsText && textOutputs != wanted.textOutputs) ||
      (wantsTower && towerDigest.empty()))
    return fail("{0}: it is not for the outputs of {1}, which are {2}\nnote: "
                "pack the whole checkpoint",
                input, object, wanted.getOutputs());
  if ((wantsText && textDigest != wanted.textDigest) ||
      (wantsTower && towerDigest != wanted.towerDigest))
    return fail("{0}: its model computes differently from {1}, as with another "
                "RoPE, window, epsilon, pooling or adapter's name\nnote: "
                "compile an object for it",
                input, object);
  if (!wanted.graphDigests.empty() && graphDigests != wanted.graphDigests)
    return fail("{0}: its functions compute differently from those of {1}\n"
                "note: compile an object for it",
                input, object);
  if (wantsText && stopTokens != wanted.stopTokens)
    return fail(
        "{0}: its stop tokens are [{1}], but {2} has [{3}]\nnote: "
        "compile an object for it; a lone config.json needs the model's "
        "generation and tokenizer configs beside it",
        input, llvm::iterator_range(stopTokens), object,
        llvm::iterator_range(wanted.stopTokens));
  return Error::success();
}
