//===- Distribute.cpp - Dispatches as parallel loops ----------------------===//
//
// The runtime calls an entry with the pool and its bindings. Any other function
// takes those too, and then its share of the workspace. Each of its own
// arguments follows: a weight, an array or a state as an offset, and a tensor
// as its bytes, its rows and their stride. Last come the bytes and the stride
// of each result.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Schedule/EntryShapes.h"
#include "qfuse/Transforms/Schedule/Launches.h"
#include "qfuse/Transforms/Schedule/Schedulable.h"
#include "qfuse/Transforms/Schedule/TaskBuilder.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "qfuse/ABI/Abi.h"
#include "llvm/ADT/TypeSwitch.h"

namespace qfuse {
#define GEN_PASS_DEF_DISTRIBUTEPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {
class Distributor {
public:
  /// `entry` is null for a function that others call.
  Distributor(func::FuncOp source, EntryOp entry, const KernelTable &kernels,
              SymbolTable &symbols)
      : b(source.getLoc(), kernels, symbols), launcher(b, source),
        source(source), entry(entry) {}

  /// Returns a function of the same name, in no module.
  func::FuncOp build();

private:
  Value addArgument(Type type) {
    return function.front().addArgument(type, b.getLoc());
  }
  void bindPorts();
  void bindArguments();
  void placeAtOffset(Value value, Value offset);
  void divideWorkspace();
  void buildRows(DispatchOp dispatch);
  void buildPanels(DispatchOp dispatch);
  void buildDispatch(DispatchOp dispatch);
  void buildCall(func::CallOp call);
  void copyResults();

  TaskBuilder b;
  Launcher launcher;
  func::FuncOp source, function;
  EntryOp entry;
  Value workspace;
  /// Of what lies in the weights file or in a context.
  llvm::DenseMap<Value, Value> offsets;
};
} // namespace

//===----------------------------------------------------------------------===//
// Arguments
//===----------------------------------------------------------------------===//

/// Of the parameter, the array or the state that `op` names.
static std::optional<int64_t> findOffset(Operation *op, SymbolTable &symbols) {
  return llvm::TypeSwitch<Operation *, std::optional<int64_t>>(op)
      .Case([&](WeightOp own) {
        return symbols.lookup<ParamOp>(own.getParam()).getOffset();
      })
      .Case([&](ReadOp own) {
        return symbols.lookup<ArrayOp>(own.getArray()).getOffset();
      })
      .Case([&](OpenOp own) {
        return symbols.lookup<StateOp>(own.getState()).getOffset();
      });
}

static bool isState(Value value) {
  return isa<CacheType, RecurrentType>(value.getType());
}

void Distributor::placeAtOffset(Value value, Value offset) {
  offsets[value] = offset;
  if (llvm::all_of(value.getUsers(), llvm::IsaPred<func::CallOp>))
    return;
  if (isState(value)) {
    b.places[value] = {offset};
    return;
  }
  Place &place = b.places[value] = {b.viewOnDevice(
      b.viewBytes(b.bind(runtime::kWeights).getBytes(), offset))};
  if (std::optional<RowShape> shape = RowShape::of(value))
    place = {place.bytes, b.index(shape->rows), b.index(4 * shape->width)};
  // A GPU's weights were checked when they were copied, and a grouped matmul
  // checks just the experts that are chosen.
  if (b.kernels.isa &&
      llvm::none_of(value.getUsers(), llvm::IsaPred<GroupedMatmulOp>))
    CheckWeightsOp::create(b, b.pool, place.bytes);
}

void Distributor::bindPorts() {
  workspace = b.bind(runtime::kWorkspace).getBytes();
  int64_t nextTensor = runtime::kFirstTensor;
  SmallVector<Port> inputs = entry.getInputs(), outputs = entry.getOutputs();
  for (BlockArgument argument : source.getArguments()) {
    BindingOp buffer =
        b.bind(entry.getModel() ? int64_t(inputs[argument.getArgNumber()])
                                : nextTensor++);
    if (isa<TensorType>(argument.getType()))
      b.places[argument] = {buffer.getBytes(), buffer.getRows(),
                            buffer.getStride()};
    else if (argument.getType().isIndex())
      b.places[argument] = {buffer.getRows()};
    else
      b.places[argument] = {buffer.getBytes()};
  }
  for (size_t position : llvm::seq(source.getNumResults())) {
    BindingOp buffer =
        b.bind(entry.getModel() ? int64_t(outputs[position]) : nextTensor++);
    // The results of one port follow each other in its buffer.
    int64_t earlier = entry.getModel()
                          ? llvm::count(ArrayRef(outputs).take_front(position),
                                        outputs[position])
                          : 0;
    b.results.push_back(
        {b.viewBytes(buffer.getBytes(), b.mul(buffer.getNext(), earlier)),
         nullptr, buffer.getStride()});
  }
}

void Distributor::bindArguments() {
  Type bytes = b.getBytesType(), index = b.getIndexType();
  workspace = addArgument(bytes);
  for (Value argument : source.getArguments()) {
    if (isStoredValue(argument) || isState(argument))
      placeAtOffset(argument, addArgument(index));
    else if (isa<BatchType>(argument.getType()))
      b.places[argument] = {addArgument(bytes)};
    else if (isa<TensorType>(argument.getType()))
      b.places[argument] = {addArgument(bytes), addArgument(index),
                            addArgument(index)};
    else
      b.places[argument] = {addArgument(argument.getType())};
  }
  for ([[maybe_unused]] Type result : source.getResultTypes())
    b.results.push_back({addArgument(bytes), nullptr, addArgument(index)});
}

// The arguments' own parts follow that for a fixed number of rows.
void Distributor::divideWorkspace() {
  auto countChunks = [&](const RowCount &rows) {
    return arith::MaxSIOp::create(
        b, b.index(1), b.ceilDiv(b.countRows(rows), runtime::kChunkRows));
  };
  b.workspaces[nullptr] = {workspace, b.index(1)};
  if (!statesShapes(source)) {
    // A language model gets one chunk at a time.
    if (std::optional<RowCount> rows = RowCount::ofArguments(source.front());
        rows && !(entry && entry.getLanguage()))
      b.workspaces[nullptr].chunks = countChunks(*rows);
    return;
  }
  int64_t fixedBytes =
      getDialect(source).getWorkspaceAttrHelper().getAttr(source).getInt();
  for (unsigned argument : llvm::seq(source.getNumArguments()))
    fixedBytes -= getChunkBytes(source, argument);
  Value start = b.index(fixedBytes);
  for (BlockArgument argument : source.getArguments()) {
    int64_t bytes = getChunkBytes(source, argument.getArgNumber());
    if (bytes == 0)
      continue;
    Value chunks = countChunks({argument});
    b.workspaces[argument] = {b.viewBytes(workspace, start), chunks};
    start = b.add(start, b.mul(chunks, bytes));
  }
}

void Distributor::buildCall(func::CallOp call) {
  SmallVector<Value> operands = {b.pool, b.bindings,
                                 b.locatePlanned(call, call.getNumResults())};
  for (Value operand : call.getOperands()) {
    Value own = seeThroughDispatch(operand);
    if (auto write = own.getDefiningOp<WriteCacheOp>())
      own = write.getCache();
    if (offsets.contains(own)) {
      operands.push_back(offsets[own]);
      continue;
    }
    Place place = b.locate(own);
    operands.push_back(place.bytes);
    if (place.rows)
      operands.append({place.rows, place.stride});
  }
  for (Value result : call.getResults()) {
    Place place = b.locate(result);
    operands.append({place.bytes, place.stride});
  }
  func::CallOp::create(b, call.getCallee(), TypeRange(), operands);
}

/// Those that the plan does not compute in the caller's memory.
void Distributor::copyResults() {
  for (OpOperand &result : source.front().getTerminator()->getOpOperands()) {
    auto owner = dyn_cast<OpResult>(findOwner(result.get()));
    ArrayAttr places =
        owner
            ? getDialect(source).getPlacesAttrHelper().getAttr(owner.getOwner())
            : nullptr;
    unsigned position = result.getOperandNumber();
    if (places && places[owner.getResultNumber()] ==
                      b.getAttr<PlaceAttr>(Memory::Result, position, 0))
      continue;
    Place from = b.locate(result.get()), to = b.results[position];
    int64_t bytes = RowShape::of(result.get())->width *
                    getElementBytes(result.get().getType());
    // A stride of 0 says that the caller does not want this result.
    Value rows = b.select(b.less(b.index(0), to.stride), from.rows, b.index(0));
    if (!b.kernels.isa) {
      launcher.copy(result.get(), {to.bytes, rows, to.stride});
      continue;
    }
    forEachRow(b, rows, [&](Value row) {
      auto viewRow = [&](const Place &place) {
        return b.view(place.bytes, b.mul(row, place.stride), bytes,
                      b.getI8Type());
      };
      memref::CopyOp::create(b, viewRow(from), viewRow(to));
    });
  }
}

//===----------------------------------------------------------------------===//
// Dispatches
//===----------------------------------------------------------------------===//

static void buildShare(TaskBuilder &b, Operation *op, Split split,
                       Value index) {
  b.setLoc(op->getLoc());
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](linalg::GenericOp formula) {
        buildTask(b, formula, split, index);
      })
      .Case<EmbedOp, TakeRowsOp, TopKOp, PackActivationsOp, WriteCacheOp,
            MatmulOp>([&](auto kernelOp) { buildTask(b, kernelOp, index); })
      .DefaultUnreachable("an op that splits so must have a task");
}

void Distributor::buildRows(DispatchOp dispatch) {
  auto ops = dispatch.getOps<Dispatchable>();
  forEachRow(b, b.countRows(*RowCount::ofWork(*ops.begin())), [&](Value row) {
    for (Operation *op : ops)
      buildShare(b, op, Split::Rows, row);
  });
}

// Chains take the loop's iterations in turn.
void Distributor::buildPanels(DispatchOp dispatch) {
  auto ops = llvm::to_vector_of<Operation *>(dispatch.getOps<Dispatchable>());
  SmallVector<SmallVector<Operation *>> chains = findChains(ops);
  SmallVector<int64_t> starts, panels;
  int64_t total = 0;
  for (ArrayRef<Operation *> chain : chains) {
    panels.push_back(
        ceilDiv(widthOf(chain.front()->getResult(0)), kPanelChannels));
    starts.push_back(std::exchange(total, total + panels.back()));
  }

  Value rows = b.countRows(*RowCount::ofWork(ops.front()));
  Value count = b.select(b.less(b.index(0), rows), b.index(total), b.index(0));
  auto loop = b.parallelLoop(count, [&](Value iteration) {
    b.switchOn(iteration, starts, [&](size_t chain, Value panel) {
      for (Operation *op : chains[chain])
        buildShare(b, op, Split::Panels, panel);
    });
  });
  if (chains.size() > 1)
    getDialect(loop).getStretchesAttrHelper().setAttr(
        loop, b.getDenseI64ArrayAttr(panels));
}

void Distributor::buildDispatch(DispatchOp dispatch) {
  if (dispatch.getSplit() != Split::Own)
    return dispatch.getSplit() == Split::Rows ? buildRows(dispatch)
                                              : buildPanels(dispatch);
  llvm::TypeSwitch<Operation *>(*dispatch.getOps<Dispatchable>().begin())
      .Case<AttentionOp, ConvolveOp, DeltaRuleOp, GroupedMatmulOp>(
          [&](auto kernelOp) { buildLoops(b, kernelOp); })
      .DefaultUnreachable("an op that splits in its own way must have loops");
}

func::FuncOp Distributor::build() {
  function =
      func::FuncOp::create(b, source.getName(), b.getFunctionType({}, {}));
  b.enter(function.addEntryBlock());
  b.pool = addArgument(b.getType<PoolType>());
  b.bindings = addArgument(b.getType<BindingsType>());
  entry ? bindPorts() : bindArguments();
  divideWorkspace();

  for (Operation &op : source.getOps()) {
    if (isa<WeightOp, ReadOp, OpenOp>(op))
      placeAtOffset(op.getResult(0), b.index(*findOffset(&op, b.symbols)));
    if (auto call = dyn_cast<func::CallOp>(op))
      buildCall(call);
    if (auto dispatch = dyn_cast<DispatchOp>(op))
      b.kernels.isa ? buildDispatch(dispatch) : launcher.launch(dispatch);
  }
  copyResults();
  func::ReturnOp::create(b);

  function.setType(b.getFunctionType(function.front().getArgumentTypes(), {}));
  function->setDiscardableAttrs(source->getDiscardableAttrDictionary());
  auto scratch = getDialect(source).getScratchAttrHelper();
  b.needScratch(scratch.getAttr(source).getInt());
  scratch.setAttr(function, b.getI64IntegerAttr(b.scratchBytes));
  if (!entry) {
    function.setPrivate();
    function.setNoInline(true);
  }
  return function;
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

/// Whether the op has a place for each thing that needs one.
static bool isPlanned(Operation *op, const KernelTable &kernels) {
  size_t count = op->getNumResults() + needsOwnMemory(op);
  if (auto pack = dyn_cast<PackActivationsOp>(op))
    count = kernels.findPackings(pack).size();
  if (auto write = dyn_cast<WriteCacheOp>(op))
    count = write.getType().getLocal();
  auto dispatch = dyn_cast<DispatchOp>(op->getParentOp());
  ArrayAttr places = getDialect(op).getPlacesAttrHelper().getAttr(op);
  return places && places.size() == count &&
         llvm::all_of(places, [&](Attribute attribute) {
           auto place = dyn_cast<PlaceAttr>(attribute);
           if (place && place.getMemory() == Memory::Result)
             return place.getOffset() <
                    op->getParentOfType<func::FuncOp>().getNumResults();
           return place && (place.getMemory() == Memory::Workspace ||
                            (kernels.isa && dispatch &&
                             dispatch.getSplit() == Split::Rows));
         });
}

static LogicalResult checkPlanned(func::FuncOp function,
                                  const KernelTable &kernels,
                                  SymbolTable &symbols) {
  QFuseDialect &dialect = getDialect(function);
  if (failed(kernels.check(function)))
    return failure();
  if (!dialect.getScratchAttrHelper().isAttrPresent(function) ||
      !dialect.getWorkspaceAttrHelper().isAttrPresent(function))
    return function.emitOpError("has no plan; run --qfuse-plan-buffers");
  WalkResult result = function.walk([&](Operation *op) -> WalkResult {
    if (isa<WeightOp, ReadOp, OpenOp>(op) && !findOffset(op, symbols))
      return op->emitOpError("has no offset; run --qfuse-layout");
    if (isa<Dispatchable, func::CallOp>(op) &&
        (!isPlanned(op, kernels) ||
         isa<DispatchOp>(op->getParentOp()) == isa<func::CallOp>(op)))
      return op->emitOpError("has no places; run --qfuse-plan-buffers");
    if (isa<linalg::GenericOp>(op))
      for (Value input : getInputs(op))
        if (!isa<TensorType>(input.getType()) && !isa<BlockArgument>(input) &&
            llvm::any_of(input.getUsers(), [&](Operation *user) {
              return op->isProperAncestor(user);
            }))
          return op->emitOpError("takes a scalar from outside; run "
                                 "--qfuse-simplify-formulas");
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

static LogicalResult distribute(ModuleOp module) {
  if (failed(checkSchedulable(module)))
    return failure();
  SymbolTable symbols(module);
  llvm::DenseMap<Attribute, EntryOp> entries;
  for (EntryOp entry : module.getOps<EntryOp>()) {
    if (!entry.getVariants())
      return entry.emitOpError("has no variants; run --qfuse-plan-buffers");
    for (Attribute variant : entry.getVariantsAttr())
      entries[variant] = entry;
  }
  // The checks and the builders read callees, so all are built before any goes.
  SmallVector<std::pair<func::FuncOp, OwningOpRef<func::FuncOp>>> built;
  for (func::FuncOp source : getForwardFunctions(module)) {
    std::optional<CodeTarget> target;
    if (!Target::isGpu(module)) {
      target = CodeTarget::of(source);
      if (!target)
        return failure();
    }
    KernelTable kernels(module, target ? target->shape : nullptr);
    if (failed(checkPlanned(source, kernels, symbols)))
      return failure();
    EntryOp entry = entries.lookup(SymbolRefAttr::get(source));
    built.emplace_back(source,
                       Distributor(source, entry, kernels, symbols).build());
  }
  for (auto &[source, function] : built) {
    OpBuilder(source).insert(function.release());
    source.erase();
  }
  return success();
}

namespace {
struct Distribute : qfuse::impl::DistributePassBase<Distribute> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void Distribute::runOnOperation() {
  if (!getForwardFunctions(getOperation()).empty() &&
      failed(distribute(getOperation())))
    signalPassFailure();
}
