//===- MergeKernels.cpp - One kernel per distinct matmul ------------------===//

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Fuse/Matmuls.h"
#include "qfuse/Transforms/Params.h"
#include "qfuse/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qfuse/Target/GPU/Gpu.h"

namespace qfuse {
#define GEN_PASS_DEF_MERGEKERNELSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// The matmul that a layer's function returns, or null if it is not a layer.
static MatmulOp matchLayer(func::FuncOp function) {
  if (function.getNumResults() != 1 || !function.getBody().hasOneBlock())
    return nullptr;
  Value result = function.front().getTerminator()->getOperand(0);
  if (auto add = result.getDefiningOp<arith::AddFOp>())
    if (add->hasAttr(kStartAttrName) && isa<BlockArgument>(add.getRhs()))
      result = add.getLhs();
  auto matmul = result.getDefiningOp<MatmulOp>();
  auto pack =
      matmul ? matmul.getInput().getDefiningOp<PackActivationsOp>() : nullptr;
  if (!pack || !isa<BlockArgument>(pack.getInput()))
    return nullptr;
  // The input itself, added back, is a residual and not a destination.
  bool isResidual =
      llvm::any_of(pack.getInput().getUsers(), llvm::IsaPred<arith::AddFOp>);
  return isResidual ? nullptr : matmul;
}

/// Such as "u4_g64_bias_f16_k2048". A kernel that adds the layer's bias ends
/// in "_add".
static std::string getKernelName(const WeightLayout &layout) {
  const Scheme &scheme = layout.scheme;
  std::string name = "dense";
  if (!scheme.isDense()) {
    bool isSymmetric = scheme.offset == OffsetKind::None;
    name = scheme.table.name();
    if (scheme.table.isInteger())
      name = isSymmetric ? "i" : "u";
    if (scheme.table.bits() == 0)
      name += std::to_string(scheme.bits);
    if (scheme.group != kPerChannel)
      name += formatv("_g{0}", scheme.group);
    if (scheme.levels)
      name += formatv("_span{0}x{1}", scheme.levels.span, scheme.levels.bits);
    if (!isSymmetric)
      name += formatv("_{0}", stringifyOffsetKind(scheme.offset));
    for (const std::string &side : scheme.sides.describe())
      name += "_" + side;
    llvm::erase(name, ' ');
  }
  return formatv("{0}_{1}_k{2}{3}", name, nameOf(scheme.floats), layout.k,
                 layout.hasBias ? "_add" : "");
}

namespace {
struct MergeKernels : qfuse::impl::MergeKernelsPassBase<MergeKernels> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void MergeKernels::runOnOperation() {
  ModuleOp module = getOperation();
  Params params(module);
  SymbolTable symbols(module);
  Block::iterator top = module.begin();
  OpBuilder builder(&getContext());
  llvm::DenseMap<std::tuple<Type, Activations, unsigned>, KernelOp> kernels;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (isForwardFunction(function))
      continue;
    MatmulOp matmul = matchLayer(function);
    ParamOp param = matmul ? params.find(matmul.getWeight()) : nullptr;
    if (!param) {
      emitError(function.getLoc())
          << "'" << function.getName() << "' is not a layer: it must return "
          << "its input times one quantized or stored weight, plus any bias";
      return signalPassFailure();
    }
    if (param.getKernel())
      continue;
    WeightLayout layout = getLayout(param.getType());
    RankedTensorType type =
        getWeightType(&getContext(), ShapedType::kDynamic, layout);
    Activations activations =
        matmul.getInput().getDefiningOp<PackActivationsOp>().getActivations();
    bool isNarrow =
        layout.fragments && param.getType().getDimSize(0) < kNarrowChannels;
    KernelOp &kernel = kernels[{type, activations, isNarrow}];
    if (!kernel) {
      kernel =
          KernelOp::create(builder, matmul.getLoc(),
                           getKernelName(layout) + (isNarrow ? "_narrow" : ""),
                           activations, type, isNarrow, /*tiles=*/nullptr);
      symbols.insert(kernel, top);
    }
    param.setKernel(kernel.getSymName());
  }
}
