//===- Computation.cpp - What an object does with its weights -------------===//

#include "qfuse/Weights/Computation.h"

#include "qfuse/Dialect/Ops.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

Computation Computation::of(mlir::ModuleOp module) {
  Computation result;
  if (TowerOp tower = TowerOp::of(module))
    result.towerDigest = tower.getDigest().value_or("");
  ForwardOp forward = ForwardOp::of(module);
  if (!forward)
    return result;
  std::vector<std::string> outputs(forward.getLogits(), "logits");
  for (int32_t state : forward.getHidden())
    outputs.push_back(formatv("hidden:{0}", state));
  result.textDigest = forward.getDigest().value_or("");
  result.textOutputs = llvm::join(outputs, ",");
  llvm::append_range(result.stopTokens, forward.getStopTokens());
  llvm::sort(result.stopTokens);
  return result;
}

Computation Computation::read(Keys keys) {
  Computation result{keys.string("text", ""), keys.string("tower", ""),
                     keys.string("outputs", "")};
  llvm::append_range(result.stopTokens,
                     keys.integers("stop_tokens", INT32_MIN, INT32_MAX));
  return result;
}

Json Computation::toJson() const {
  return {{"text", textDigest},
          {"tower", towerDigest},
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
                "RoPE, window or epsilon\nnote: compile an object for it",
                input, object);
  if (wantsText && stopTokens != wanted.stopTokens)
    return fail("{0}: its stop tokens are [{1}], but {2} has [{3}]\nnote: "
                "compile an object for it",
                input, llvm::iterator_range(stopTokens), object,
                llvm::iterator_range(wanted.stopTokens));
  return Error::success();
}
