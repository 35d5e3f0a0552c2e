//===- PlanBuffers.cpp - A place for every value --------------------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Schedule/EntryShapes.h"
#include "qfuse/Transforms/Schedule/GpuWork.h"
#include "qfuse/Transforms/Schedule/Kernels.h"
#include "qfuse/Transforms/Schedule/Schedulable.h"
#include "qfuse/Transforms/Schedule/SpanMemory.h"

#include "llvm/ADT/MapVector.h"

#include <map>

namespace qfuse {
#define GEN_PASS_DEF_PLANBUFFERSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {

/// Hands out offsets, first fit.
class Arena {
public:
  int64_t take(int64_t bytes);
  void release(int64_t offset) { taken.erase(offset); }

  int64_t peakBytes = 0;

private:
  /// From start to end.
  std::map<int64_t, int64_t> taken;
};

/// The memory of a value, and of those that overwrite it in turn.
struct Buffer {
  /// The function's own ops that first write it, and that last use it.
  Operation *first = nullptr, *last = nullptr;
  std::optional<unsigned> result;
  SmallVector<Attribute, 1> places;
  Value origin = nullptr;
  /// Whether only formulas write and read it.
  bool isPlain = true;
};

class Planner {
public:
  Planner(func::FuncOp function, const KernelTable &kernels,
          SymbolTable &symbols)
      : function(function), kernels(kernels), symbols(symbols) {}

  /// `outputs` is empty but for a model's entry.
  void plan(ArrayRef<Port> outputs);

private:
  void findBuffers(ArrayRef<Port> outputs);
  void allocate(Value value, Buffer &buffer, Arena &scratch);
  int64_t countOwnBytes(Operation *op);
  Buffer *findBuffer(Value value) {
    return buffers.contains(findLastWriter(value))
               ? &buffers[findLastWriter(value)]
               : nullptr;
  }
  Value findLastWriter(Value value);
  Value findOrigin(Operation *op) {
    return statesShapes(function) ? RowCount::ofWork(op)->origin : nullptr;
  }
  void describeWorkspace();

  func::FuncOp function;
  const KernelTable &kernels;
  SymbolTable &symbols;
  /// From a value to the one that overwrites it.
  llvm::DenseMap<Value, Value> heirs;
  /// By the last value that each holds.
  llvm::MapVector<Value, Buffer> buffers;
  /// If the function states its shapes, an arena for each origin of rows, since
  /// each grows with its own. Else there is one, for the null origin.
  llvm::DenseMap<Value, Arena> workspaces;
};

} // namespace

int64_t Arena::take(int64_t bytes) {
  bytes = roundUp(std::max<int64_t>(bytes, 1), kCacheLineBytes);
  int64_t offset = 0;
  for (auto [start, end] : taken) {
    if (start - offset >= bytes)
      break;
    offset = end;
  }
  taken[offset] = offset + bytes;
  peakBytes = std::max(peakBytes, offset + bytes);
  return offset;
}

/// The ops that do the work of one of the function's own.
static SmallVector<Operation *> getWorkers(Operation *op) {
  if (auto dispatch = dyn_cast<DispatchOp>(op))
    return llvm::map_to_vector(dispatch.getOps<Dispatchable>(),
                               [](Operation *worker) { return worker; });
  return SmallVector<Operation *>(isa<func::CallOp>(op), op);
}

/// A lookup writes whole steps, past the end of its row.
static bool needsPadding(Value value) {
  return bool(value.getDefiningOp<EmbedOp>());
}

/// An operand that the formula reads element for element and last, so that its
/// result can take the operand's memory and stay in the cache.
static Value findDonor(linalg::GenericOp formula) {
  if (formula.getNumResults() != 1)
    return nullptr;
  Value init = formula.getOutputs().front();
  bool readsInit = formula.isInitTensor(formula.getDpsInitOperand(0));
  for (Value operand : readsInit ? ValueRange(init) : formula.getInputs()) {
    Value donor = seeThroughDispatch(operand);
    if (isa_and_present<Dispatchable, func::CallOp>(donor.getDefiningOp()) &&
        !needsPadding(donor) && donor.getType() == init.getType() &&
        cast<Dispatchable>(*formula).getAccess(operand) == Access::Element &&
        findReaders(donor).size() == 1 &&
        (!readsInit || !llvm::is_contained(formula.getInputs(), operand)))
      return donor;
  }
  return nullptr;
}

Value Planner::findLastWriter(Value value) {
  value = findOwner(value);
  while (Value heir = heirs.lookup(value))
    value = heir;
  return value;
}

void Planner::findBuffers(ArrayRef<Port> outputs) {
  function.walk([&](linalg::GenericOp formula) {
    if (Value donor = findDonor(formula))
      heirs[donor] = formula.getResult(0);
  });
  for (Operation &own : function.front()) {
    // A prologue's inputs are still read while the next dispatch writes.
    Operation *reader = isPrologue(&own) ? findNextDispatch(&own) : &own;
    for (Operation *op : getWorkers(&own)) {
      for (Value result : op->getResults()) {
        Buffer &buffer = buffers[findLastWriter(result)];
        buffer.first = buffer.first ? buffer.first : &own;
        buffer.last = reader;
        buffer.isPlain &= isa<linalg::GenericOp>(op);
      }
      for (Value input : getInputs(op)) {
        if (Buffer *buffer = findBuffer(input)) {
          buffer->last = reader;
          buffer->isPlain &= isa<linalg::GenericOp>(op);
        }
      }
    }
  }
  Operation *end = function.front().getTerminator();
  for (OpOperand &result : end->getOpOperands()) {
    Buffer *buffer = findBuffer(result.get());
    if (!buffer)
      continue;
    buffer->last = end;
    // A caller may pass no memory for hidden states or deepstack embeddings.
    unsigned position = result.getOperandNumber();
    bool isOptional =
        !outputs.empty() && (outputs[position] == Port::Hidden ||
                             outputs[position] == Port::Deepstack);
    Value owner = findOwner(result.get());
    bool isWhole = cast<ShapedType>(owner.getType()).hasStaticShape() ||
                   RowCount::of(owner) == RowCount::of(result.get());
    if (!buffer->result && !isOptional && isWhole && !needsPadding(owner))
      buffer->result = position;
  }
}

/// A dynamic row has room for a whole last step, and an odd number of cache
/// lines keeps a tile's rows in different cache sets. Static rows are dense, so
/// that any reshape of them is a view. So are the narrow rows of formulas,
/// which would be mostly padding.
static int64_t chooseStride(Value tensor, bool isPlain) {
  RowShape shape = *RowShape::of(tensor);
  int64_t element = getElementBytes(tensor.getType());
  if (!shape.isDynamic() ||
      (isPlain && element * shape.width <= kCacheLineBytes))
    return element * shape.width;
  return (ceilDiv(element * (shape.width + kStepSize), kCacheLineBytes) | 1) *
         kCacheLineBytes;
}

void Planner::allocate(Value value, Buffer &buffer, Arena &scratch) {
  auto place = [&](Memory memory, int64_t offset, int64_t stride = 0) {
    buffer.places.push_back(
        PlaceAttr::get(value.getContext(), memory, offset, stride));
  };
  if (buffer.result)
    return place(Memory::Result, *buffer.result);
  Operation *op = value.getDefiningOp();
  buffer.origin = findOrigin(op);
  Arena &workspace = workspaces[buffer.origin];
  if (auto cache = dyn_cast<CacheType>(value.getType())) {
    int64_t pages =
        ceilDiv(RowCount::ofWork(op)->getCapacity(), runtime::kPageTokens);
    if (cache.getLocal())
      place(Memory::Workspace,
            workspace.take(pages * cache.getGroup().pageBytes()));
    return;
  }
  int64_t rows = RowCount::of(value)->getCapacity();
  if (auto pack = dyn_cast<PackActivationsOp>(op)) {
    for (KernelOp kernel : kernels.findPackings(pack)) {
      int64_t stride = kernels.isa ? kernels.getPlan(kernel).packedRowBytes()
                                   : getPackedRow(pack).bytes;
      // The last tile may have any height, and reads all of its rows.
      place(Memory::Workspace, workspace.take((rows + kMaxTileRows) * stride),
            stride);
    }
    return;
  }
  int64_t stride = chooseStride(value, buffer.isPlain);
  auto dispatch = dyn_cast<DispatchOp>(buffer.first);
  if (kernels.isa && buffer.last == buffer.first && dispatch &&
      dispatch.getSplit() == Split::Rows)
    place(Memory::Scratch, scratch.take(stride));
  else
    place(Memory::Workspace, workspace.take(rows * stride), stride);
}

/// The workspace that an op needs only while it runs.
int64_t Planner::countOwnBytes(Operation *op) {
  if (auto grouped = dyn_cast<GroupedMatmulOp>(op))
    return kernels.isa ? ExpertMemory(grouped, kernels).getBytes()
                       : ExpertWork(grouped).getBytes();
  if (auto attention = dyn_cast<AttentionOp>(op))
    return kernels.isa ? SpanMemory(attention).getBytes()
                       : AttentionWork(attention).getBytes();
  Operation *callee = symbols.lookup(cast<func::CallOp>(op).getCallee());
  return getDialect(op).getWorkspaceAttrHelper().getAttr(callee).getInt();
}

// The function's own figure includes one chunk for each argument.
void Planner::describeWorkspace() {
  Builder b(function);
  int64_t bytes = 0;
  for (auto &[origin, arena] : workspaces) {
    bytes += arena.peakBytes;
    if (origin)
      function.setArgAttr(cast<BlockArgument>(origin).getArgNumber(),
                          QFuseDialect::WorkspaceAttrHelper::getNameStr(),
                          b.getI64IntegerAttr(arena.peakBytes));
  }
  getDialect(function).getWorkspaceAttrHelper().setAttr(
      function, b.getI64IntegerAttr(bytes));
}

void Planner::plan(ArrayRef<Port> outputs) {
  findBuffers(outputs);
  llvm::DenseMap<Operation *, SmallVector<Buffer *>> dying;
  for (Buffer &buffer : llvm::make_second_range(buffers))
    dying[buffer.last].push_back(&buffer);

  Builder b(function);
  QFuseDialect &dialect = getDialect(function);
  int64_t scratchBytes = 0;
  for (Operation &own : function.front()) {
    Arena scratch;
    for (Operation *op : getWorkers(&own)) {
      SmallVector<Attribute> places;
      for (Value result : op->getResults()) {
        Buffer &buffer = *findBuffer(result);
        if (buffer.places.empty())
          allocate(findLastWriter(result), buffer, scratch);
        llvm::append_range(places, buffer.places);
      }
      if (needsOwnMemory(op)) {
        Arena &workspace = workspaces[findOrigin(op)];
        int64_t offset = workspace.take(countOwnBytes(op));
        workspace.release(offset);
        places.push_back(b.getAttr<PlaceAttr>(Memory::Workspace, offset, 0));
      }
      dialect.getPlacesAttrHelper().setAttr(op, b.getArrayAttr(places));
    }
    scratchBytes = std::max(scratchBytes, scratch.peakBytes);
    for (Buffer *buffer : dying.lookup(&own))
      for (Attribute place : buffer->places)
        if (cast<PlaceAttr>(place).getMemory() == Memory::Workspace)
          workspaces[buffer->origin].release(
              cast<PlaceAttr>(place).getOffset());
  }
  describeWorkspace();
  dialect.getScratchAttrHelper().setAttr(function,
                                         b.getI64IntegerAttr(scratchBytes));
}

/// A planned copy of `function`, which calls planned copies in turn. `variants`
/// has a null for one that is still under way.
static func::FuncOp
planVariant(func::FuncOp function, StringRef name, ArrayRef<Port> outputs,
            const KernelTable &kernels, SymbolTable &symbols,
            llvm::DenseMap<Operation *, func::FuncOp> &variants) {
  if (!variants.try_emplace(function).second) {
    if (!variants[function])
      function.emitOpError("cannot be recursive");
    return variants[function];
  }
  if (failed(kernels.check(function)))
    return nullptr;
  func::FuncOp variant = function.clone();
  variant.setName((function.getName() + "." + name).str());
  getDialect(function).getIsaAttrHelper().setAttr(
      variant, StringAttr::get(function.getContext(), name));
  symbols.insert(variant, function->getIterator());
  for (func::CallOp call : variant.getOps<func::CallOp>()) {
    func::FuncOp callee =
        planVariant(symbols.lookup<func::FuncOp>(call.getCallee()), name, {},
                    kernels, symbols, variants);
    if (!callee)
      return nullptr;
    call.setCallee(callee.getName());
  }
  Planner(variant, kernels, symbols).plan(outputs);
  return variants[function] = variant;
}

static LogicalResult planEntries(ModuleOp module) {
  std::optional<Target> target = Target::of(module);
  if (!target || failed(checkSchedulable(module)))
    return failure();
  SymbolTable symbols(module);
  SmallVector<func::FuncOp> originals = getForwardFunctions(module);
  for (func::FuncOp function : originals)
    if (auto left = function.getOps<Dispatchable>(); !left.empty())
      return (*left.begin())
          ->emitOpError("is in no dispatch; run --qfuse-form-dispatches");
  auto sets = llvm::to_vector(llvm::make_pointer_range(target->variants));
  if (target->gpu)
    sets.push_back(nullptr);
  for (EntryOp entry : module.getOps<EntryOp>()) {
    auto function = symbols.lookup<func::FuncOp>(entry.getFunction());
    if (!function)
      return entry.emitOpError("needs its function");
    SmallVector<Attribute> names;
    SmallVector<func::FuncOp> planned;
    for (const InstructionSet *isa : sets) {
      llvm::DenseMap<Operation *, func::FuncOp> variants;
      func::FuncOp variant = planVariant(
          function, isa ? isa->name : target->name(), entry.getOutputs(),
          KernelTable(module, isa), symbols, variants);
      if (!variant)
        return failure();
      names.push_back(SymbolRefAttr::get(variant));
      planned.push_back(variant);
    }
    entry.setVariantsAttr(ArrayAttr::get(module.getContext(), names));
    describeEntry(entry, planned);
  }
  for (func::FuncOp function : originals)
    function.erase();
  return success();
}

namespace {
struct PlanBuffers : qfuse::impl::PlanBuffersPassBase<PlanBuffers> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void PlanBuffers::runOnOperation() {
  if (llvm::any_of(getOperation().getOps<EntryOp>(),
                   [](EntryOp entry) { return !entry.getVariants(); }) &&
      failed(planEntries(getOperation())))
    signalPassFailure();
}
