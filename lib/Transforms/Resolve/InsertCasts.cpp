//===- InsertCasts.cpp - From choices to the quant graph ------------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Resolve/Rules.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Quant/IR/Quant.h"

namespace qfuse {
#define GEN_PASS_DEF_INSERTCASTSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// The type of the scales, or of a dense layer's values: as stored, else as
/// the config states, else as the module assumes.
static FloatKind chooseFloats(ParamOp param, bool quantized) {
  SmallVector<Reading, 1> readings = param.getReadings();
  if (!readings.empty())
    return readings.front().scheme.floats;
  QFuseDialect &dialect = getDialect(param);
  Operation *module = param->getParentOp();
  TypeAttr type = dialect.getDenseTypeAttrHelper().getAttr(module);
  if (quantized)
    type = param.getScaleType()
               ? param.getScaleTypeAttr()
               : dialect.getScaleTypeAttrHelper().getAttr(module);
  return type ? getFloatKind(type.getValue()).value_or(FloatKind::F32)
              : FloatKind::F32;
}

static void castToFloats(WeightOp weight, Type floats, bool quantized) {
  if (weight.getType() == floats)
    return;
  OpBuilder builder(weight.getContext());
  builder.setInsertionPointAfter(weight);
  Operation *cast =
      quantized ? quant::DequantizeCastOp::create(builder, weight.getLoc(),
                                                  floats, weight)
                : arith::ExtFOp::create(builder, weight.getLoc(), floats,
                                        weight.getResult());
  // Our own ops take the weight as it is stored.
  weight.getResult().replaceUsesWithIf(cast->getResult(0), [&](OpOperand &use) {
    return use.getOwner() != cast &&
           !isa<EmbedOp, MatmulOp, GroupedMatmulOp>(use.getOwner());
  });
  if (cast->use_empty())
    cast->erase();
}

static void setScheme(const Params &params, ParamOp param,
                      const Scheme &scheme) {
  RankedTensorType floats = param.getType();
  params.setType(param, getWeightType(param.getContext(), floats.getDimSize(0),
                                      floats.getDimSize(1), scheme));
  for (WeightOp weight : params.getWeights(param))
    castToFloats(weight, floats, !scheme.isDense());
  param.removeChoiceAttr();
}

/// A stack of another layer's rows takes that layer's scheme, whatever the
/// rules say. Transposed codes become f32, which holds their values.
static void inheritScheme(const Params &params, ParamOp param, ParamOp whole) {
  Scheme scheme = getScheme(whole.getType());
  if (param.getHeadsAttr().getTransposed() && !scheme.isDense())
    scheme = {.floats = FloatKind::F32};
  param.setReason("rows of " + whole.getNames().str());
  setScheme(params, param, scheme);
}

namespace {
struct InsertCasts : qfuse::impl::InsertCastsPassBase<InsertCasts> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void InsertCasts::runOnOperation() {
  ModuleOp module = getOperation();
  Params params(module);
  for (ParamOp param : params.all()) {
    if (!param.getChoice() || param.getHeadsAttr())
      continue;
    Decision decision = Decision::of(param);
    RankedTensorType floats = param.getType();
    if (!floats.hasStaticShape() ||
        (decision.quantized && (decision.bits < 1 || decision.group == 0))) {
      emitLayerError(param) << "has no shape, width or group yet";
      return signalPassFailure();
    }
    Scheme scheme;
    if (decision.quantized)
      scheme = {decision.bits,  decision.group, decision.offset,
                FloatKind::F32, decision.table, decision.sides};
    if (scheme.table.kind != Table::Codebook)
      scheme.floats = chooseFloats(param, decision.quantized);
    for (const Reading &stored : param.getReadings())
      scheme.levels = stored.scheme.levels;
    if (std::optional<std::string> problem =
            scheme.findProblem(floats.getDimSize(1))) {
      emitLayerError(param) << "would be " << scheme.str() << " ("
                            << decision.reason << "), but " << *problem;
      return signalPassFailure();
    }
    setScheme(params, param, scheme);
  }
  SymbolTable symbols(module);
  for (ParamOp param : params.all())
    if (HeadsAttr heads = param.getHeadsAttr(); heads && param.getChoice())
      if (auto whole = symbols.lookup<ParamOp>(heads.getOf().getAttr()))
        inheritScheme(params, param, whole);

  // With no layers, the rules are all there is to show.
  if (params.all().empty())
    return;
  for (Operation &op : llvm::make_early_inc_range(module.getOps()))
    if (isa<RuleOp, ModulesOp>(op))
      op.erase();
}
