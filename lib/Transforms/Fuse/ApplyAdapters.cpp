//===- ApplyAdapters.cpp - Low-rank products beside the layers ------------===//

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Fuse/Matmuls.h"
#include "qfuse/Transforms/Passes.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "qfuse/Dialect/Formula.h"

namespace qfuse {
#define GEN_PASS_DEF_APPLYADAPTERSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {
class AdapterApplier {
public:
  AdapterApplier(ModuleOp module, EntryOp entry)
      : symbols(module), entry(entry),
        root(symbols.lookup<func::FuncOp>(entry.getFunction())) {}

  LogicalResult add(FactorsOp factors);
  /// Adapts the calls in `function`, and in those that it calls. If there are
  /// any, the rows' adapters become its last argument.
  void rewrite(func::FuncOp function);

  SymbolTable symbols;
  EntryOp entry;
  func::FuncOp root;

private:
  void adapt(func::CallOp call, FactorsOp factors);
  /// The adapter of each row that `call` takes.
  Value findAdapters(func::CallOp call);
  Value getPort(Port port);

  /// By the layer's function.
  llvm::DenseMap<Operation *, FactorsOp> adapted;
  llvm::DenseMap<Operation *, Value> arguments;
  llvm::DenseSet<Operation *> rewritten;
  Value wantedAdapters;
};
} // namespace

static std::string nameFactor(FactorsOp factors, StringRef part) {
  return (factors.getLayer() + ".lora_" + part).str();
}

LogicalResult AdapterApplier::add(FactorsOp factors) {
  auto layer = symbols.lookup<func::FuncOp>(factors.getLayer());
  ImplicitLocOpBuilder b(factors.getLoc(), factors);
  auto rowsOf = [&](int64_t width) -> Type {
    return RankedTensorType::get({ShapedType::kDynamic, width}, b.getF32Type());
  };
  ShapedType gains = factors.getGains().getType();
  if (!layer || !adapted.try_emplace(layer, factors).second ||
      layer.getFunctionType() !=
          b.getFunctionType(rowsOf(factors.getDown().getType().getDimSize(1)),
                            rowsOf(factors.getUp().getType().getDimSize(0))) ||
      gains.getDimSize(0) != int64_t(entry.getAdaptersAttr().size()) + 1)
    return factors.emitOpError("expected a layer of its shape and its own, and "
                               "gains for each adapter and for none");
  for (auto [part, values] : {std::pair("down", factors.getDown()),
                              std::pair("up", factors.getUp())}) {
    auto param = ParamOp::create(
        b, NameTemplate::single(nameFactor(factors, part)), LayerKind::Linear,
        RankedTensorType::get(values.getType().getShape(), factors.getType()),
        /*bias=*/false);
    param.setValuesAttr(b.getDictionaryAttr(b.getNamedAttr("floats", values)));
    symbols.insert(buildLayer(b, param));
  }
  ArrayOp::create(b, nameFactor(factors, "gains"), gains.getNumElements(),
                  /*less_one=*/false, /*offset=*/nullptr, factors.getGains());
  return success();
}

static Value appendArgument(func::FuncOp function, Port port) {
  (void)function.insertArgument(
      function.getNumArguments(),
      EntryOp::getPortType(function.getContext(), port, 0, 0), {},
      function.getLoc());
  return function.getArguments().back();
}

Value AdapterApplier::getPort(Port port) {
  SmallVector<int32_t> ports(*entry.getInputPorts());
  if (auto *found = llvm::find(ports, int32_t(port)); found != ports.end())
    return root.getArgument(found - ports.begin());
  ports.push_back(int32_t(port));
  entry.setInputPorts(ports);
  return appendArgument(root, port);
}

Value AdapterApplier::findAdapters(func::CallOp call) {
  auto function = call->getParentOfType<func::FuncOp>();
  if (function != root) {
    Value &argument = arguments[function];
    return argument =
               argument ? argument : appendArgument(function, Port::Adapter);
  }
  Value all = getPort(Port::Adapter);
  // After the last attention, only the wanted rows may go on.
  std::optional<RowCount> rows = RowCount::of(call.getOperand(0));
  if (!rows || !rows->origin || !rows->origin.getType().isIndex())
    return all;
  if (!wantedAdapters) {
    OpBuilder b(call);
    wantedAdapters = TakeRowsOp::create(b, call.getLoc(), all, rows->origin,
                                        getPort(Port::Batch));
  }
  return wantedAdapters;
}

void AdapterApplier::adapt(func::CallOp call, FactorsOp factors) {
  Value adapters = findAdapters(call);
  ImplicitLocOpBuilder b(call.getLoc(), call->getNextNode());
  auto multiply = [&](StringRef part, Value x) {
    return func::CallOp::create(
               b, symbols.lookup<func::FuncOp>(nameFactor(factors, part)), x)
        .getResult(0);
  };
  Value ranks = multiply("down", call.getOperand(0));
  Value gains = ReadOp::create(b, factors.getGains().getType(),
                               nameFactor(factors, "gains"));
  Formula formula(b, ranks, widthOf(ranks));
  auto [m, r] = formula.getLoops<2>();
  Scalar adapter = formula.extract(adapters, {formula.getIndex(m), 0})
                       .cast<arith::FPToSIOp>(b.getI32Type());
  Value kept =
      formula.give(formula.read(ranks, {m, r}) *
                   formula.extract(gains, {adapter, formula.getIndex(r)}));
  Value product = call.getResult(0);
  auto sum = AddOp::create(b, product.getType(), multiply("up", kept), product);
  product.replaceAllUsesExcept(sum, sum);
}

void AdapterApplier::rewrite(func::FuncOp function) {
  if (!rewritten.insert(function).second)
    return;
  for (func::CallOp call : llvm::to_vector(function.getOps<func::CallOp>())) {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (FactorsOp factors = adapted.lookup(callee))
      adapt(call, factors);
    if (!isForwardFunction(callee))
      continue;
    rewrite(callee);
    if (arguments.contains(callee))
      call.getOperandsMutable().append(findAdapters(call));
  }
}

namespace {
struct ApplyAdapters : qfuse::impl::ApplyAdaptersPassBase<ApplyAdapters> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ApplyAdapters::runOnOperation() {
  ModuleOp module = getOperation();
  auto all = llvm::to_vector(module.getOps<FactorsOp>());
  if (all.empty())
    return;
  EntryOp entry = EntryOp::find<LanguageAttr>(module);
  if (!entry || !entry.getAdapters() || entry.getVariants()) {
    all.front().emitOpError("expected a language model with adapters");
    return signalPassFailure();
  }
  AdapterApplier applier(module, entry);
  for (FactorsOp factors : all)
    if (failed(applier.add(factors)))
      return signalPassFailure();
  applier.rewrite(applier.root);
  for (FactorsOp factors : all)
    factors.erase();
}
