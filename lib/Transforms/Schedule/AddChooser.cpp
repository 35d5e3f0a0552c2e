//===- AddChooser.cpp - An entry that picks the likeliest token -----------===//

#include "qfuse/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qfuse/Dialect/Formula.h"
#include "qfuse/Target/GPU/Gpu.h"
#include "qfuse/Target/Target.h"

namespace qfuse {
#define GEN_PASS_DEF_ADDCHOOSERPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static Value buildChoice(ImplicitLocOpBuilder &b, Value logits, Type tokens) {
  AffineExpr m, i;
  bindDims(b.getContext(), m, i);
  // This sum is 0, unless a logit is a NaN or an infinity.
  Formula check(b, logits, widthOf(logits));
  Value poison = check.reduce(
      0, [&](Scalar total) { return total + check.read(logits, {m, i}) * 0; });
  Value best = TopKOp::create(b, tokens, logits);
  Formula choice(b, logits, 1);
  Scalar token = choice.read(best, {m, i});
  return choice.give(select(choice.read(poison, m) < 1, token, -1));
}

namespace {
struct AddChooser : qfuse::impl::AddChooserPassBase<AddChooser> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void AddChooser::runOnOperation() {
  ModuleOp module = getOperation();
  EntryOp language = EntryOp::find<LanguageAttr>(module);
  if (!Target::isGpu(module) || !language || !language.hasLogits() ||
      language.isEncoder() || language.getVariants() ||
      module.lookupSymbol(kChooserName))
    return;
  auto b =
      ImplicitLocOpBuilder::atBlockEnd(language.getLoc(), module.getBody());
  constexpr int64_t kAny = ShapedType::kDynamic;
  Type logits = RankedTensorType::get(
      {kAny, language.getLanguage().getVocabulary()}, b.getF32Type());
  Type tokens = RankedTensorType::get({kAny, 1}, b.getI32Type());
  EntryOp::create(b, kChooserName);
  auto function =
      func::FuncOp::create(b, kChooserName, b.getFunctionType(logits, tokens));
  function.setPrivate();
  b.setInsertionPointToStart(function.addEntryBlock());
  func::ReturnOp::create(b, buildChoice(b, function.getArgument(0), tokens));
}
