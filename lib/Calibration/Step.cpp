//===- Step.cpp - One step of a forward pass, as a model of its own -------===//

#include "qfuse/Calibration/Step.h"

#include "mlir/Pass/PassManager.h"
#include "qfuse/Dialect/Formula.h"
#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Passes.h"

using namespace mlir;
using namespace qfuse;

namespace {

/// Trims a copy of the model's function down to one step.
class StepBuilder {
public:
  StepBuilder(const FloatModel &model, SymbolTable &symbols)
      : model(model), symbols(symbols), original(model.entry),
        b(original.getLoc(), original.getContext()) {}

  Step build(size_t number, bool tapsInputs);

private:
  Value getPort(Port port) {
    SmallVector<Port> ports = original.getInputs();
    return function.getArgument(llvm::find(ports, port) - ports.begin());
  }
  void keepOnly(ValueRange results);
  void findUses(SmallVector<Value> *taps);
  SmallVector<Value> cutIntoPieces(ArrayRef<Value> results);
  void addSymbols();

  const FloatModel &model;
  SymbolTable &symbols;
  EntryOp original;
  ImplicitLocOpBuilder b;
  func::FuncOp function;
  Step step;
};

} // namespace

/// The embeddings, the result of each call, and the logits.
static SmallVector<Value> listStates(func::FuncOp function) {
  SmallVector<Value> states;
  for (Operation &op : function.front())
    if (isa<EmbedOp, func::CallOp>(op))
      states.push_back(op.getResult(0));
  states.push_back(function.front().getTerminator()->getOperand(0));
  return states;
}

void StepBuilder::keepOnly(ValueRange results) {
  Operation *terminator = function.front().getTerminator();
  terminator->setOperands(results);
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (&op != terminator && op.use_empty())
      op.erase();
  function.setType(b.getFunctionType(function.getArgumentTypes(),
                                     terminator->getOperandTypes()));
  b.setInsertionPoint(terminator);
}

/// `taps` may be null. Layers that take the same input share its tap.
void StepBuilder::findUses(SmallVector<Value> *taps) {
  auto tap = [&](Value value) -> size_t {
    if (!taps)
      return 0;
    if (!llvm::is_contained(*taps, value))
      taps->push_back(value);
    return llvm::find(*taps, value) - taps->begin();
  };
  for (WeightOp weight : function.getOps<WeightOp>()) {
    auto param = symbols.lookup<ParamOp>(weight.getParam());
    Operation *user = *weight->user_begin();
    Step::Use use{model.members.at(param.getNames()[0]).layer,
                  tap(user->getOperand(0))};
    if (auto grouped = dyn_cast<GroupedMatmulOp>(user))
      use.experts = tap(grouped.getExperts());
    step.uses.push_back(use);
  }
}

/// A last piece repeats its last column.
SmallVector<Value> StepBuilder::cutIntoPieces(ArrayRef<Value> results) {
  int64_t size = original.getLanguage().getHiddenSize();
  auto type =
      RankedTensorType::get({ShapedType::kDynamic, size}, b.getF32Type());
  SmallVector<Value> pieces;
  for (Value rows : results) {
    int64_t width = widthOf(rows);
    step.widths.push_back(width);
    for (int64_t first = 0; first < width; first += size) {
      if (first + size <= width && getElementTypeOrSelf(rows).isF32()) {
        pieces.push_back(ColumnsOp::create(b, type, rows, first, size, width));
        continue;
      }
      Formula formula(b, rows, {size});
      auto [m, column] = formula.getLoops<2>();
      Scalar place = formula.getIndex(column) + double(first);
      place = select(place < double(width), place, double(width - 1));
      pieces.push_back(
          formula.give(formula.extract(rows, {formula.getIndex(m), place})
                           .to(b.getF32Type())));
    }
  }
  return pieces;
}

/// Copies what the function names, in the order in which it does.
void StepBuilder::addSymbols() {
  llvm::SetVector<Operation *> named;
  for (Operation &op : function.front())
    op.getAttrDictionary().walk([&](FlatSymbolRefAttr name) {
      named.insert(symbols.lookup(name.getAttr()));
    });
  b.setInsertionPoint(function);
  for (Operation *symbol : named) {
    b.clone(*symbol);
    if (auto param = dyn_cast<ParamOp>(symbol))
      b.clone(*symbols.lookup(param.getNames().str()));
  }
  step.arrays = listArrays(*step.module);
}

Step StepBuilder::build(size_t number, bool tapsInputs) {
  step.module = cast<ModuleOp>(original->getParentOp()->cloneWithoutRegions());
  b.setInsertionPointToStart(&step.module->getBodyRegion().emplaceBlock());
  function =
      cast<func::FuncOp>(b.clone(*symbols.lookup(original.getFunction())));
  for (TakeRowsOp take : function.getOps<TakeRowsOp>())
    take.replaceAllUsesWith(take.getInput());

  SmallVector<Value> states = listStates(function);
  bool isLast = number + 2 == states.size();
  step.givesLogits = isLast && !tapsInputs;
  Value input = getPort(Port::Embeddings);
  b.setInsertionPointToStart(&function.front());
  if (step.givesLogits)
    input = TakeRowsOp::create(b, input, getPort(Port::Wanted),
                               getPort(Port::Batch));
  states[number].replaceAllUsesWith(input);
  keepOnly(states[number + 1]);
  for (auto call : llvm::to_vector(function.getOps<func::CallOp>()))
    inlineCall(call, symbols.lookup<func::FuncOp>(call.getCallee()).front());

  SmallVector<Value> results;
  if (!isLast || step.givesLogits)
    results.push_back(function.front().getTerminator()->getOperand(0));
  findUses(tapsInputs ? &results : nullptr);
  if (step.givesLogits)
    step.widths = {widthOf(results.front())};
  else
    results = cutIntoPieces(results);
  keepOnly(results);
  addSymbols();

  LanguageAttr language = original.getLanguage();
  auto hidden = llvm::to_vector(
      llvm::seq<int32_t>(step.givesLogits ? 0 : int32_t(results.size())));
  auto entry = EntryOp::create(
      b, function.getName(), original.getInputs(),
      SmallVector<Port>(results.size(),
                        step.givesLogits ? Port::Logits : Port::Hidden),
      b.getAttr<LanguageAttr>(
          language.getHiddenSize(), language.getVocabulary(),
          language.getMaxPositions(), b.getDenseI32ArrayAttr(hidden),
          language.getStopTokens(), language.getMultimodal(),
          language.getDeepstack()));
  PassManager passes(b.getContext());
  passes.addPass(createDigestForwardPass());
  (void)passes.run(*step.module); // Lowering it reports what is wrong.
  step.digest = entry.getDigest().value_or("");
  for (const Step::Use &use : step.uses)
    step.digest += formatv(" {0} {1} {2}", use.layer->names.size(),
                           use.layer->n, use.layer->scheme().str());
  return std::move(step);
}

std::vector<Step> Step::cut(const FloatModel &model, bool tapsInputs) {
  SymbolTable symbols(*model.compilation->module);
  auto function =
      symbols.lookup<func::FuncOp>(EntryOp(model.entry).getFunction());
  std::vector<Step> steps;
  for (size_t number : llvm::seq(listStates(function).size() - 1))
    steps.push_back(StepBuilder(model, symbols).build(number, tapsInputs));
  return steps;
}
