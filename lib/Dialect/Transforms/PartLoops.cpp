//===- PartLoops.cpp - The parallel loop of each phase --------------------===//

#include "qfuse/Dialect/Transforms/PartScheduler.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "qfuse/Dialect/IR/CacheLayout.h"

using namespace mlir;
using namespace qfuse;

/// Fewer rows take less time than the threads take to meet.
static constexpr int64_t kRowsPerTask = 8;
/// So many queries, with their scores and sums, stay in L1.
static constexpr int64_t kQueriesPerTask = 24;

KernelOp PartScheduler::getKernel(Value weight) {
  auto param =
      symbols.lookup<ParamOp>(weight.getDefiningOp<WeightOp>().getParam());
  return symbols.lookup<KernelOp>(param.getKernel().value_or(""));
}

KernelPlan PartScheduler::getPlan(KernelOp kernel) const {
  return {getLayout(kernel.getType()), kernel.getActivations(), isa};
}

Value PartScheduler::findPacking(Value packed, KernelOp kernel) {
  for (Packing packing : packings[packed])
    if (getPlan(packing.kernel).packsLike(getPlan(kernel)))
      return packing.bytes;
  return nullptr;
}

//===----------------------------------------------------------------------===//
// Rows
//===----------------------------------------------------------------------===//

void PartScheduler::forEachRow(Value rows, function_ref<void(Value)> body) {
  b.parallelLoop(b.ceilDiv(rows, kRowsPerTask), [&](Value task) {
    Value first = b.mul(task, kRowsPerTask);
    b.loop(first, b.min(b.add(first, b.index(kRowsPerTask)), rows), 1, body);
  });
}

void PartScheduler::copyRow(Value from, Value to) {
  ColumnsOp::create(b, Type(), from, 0, widthOf(from), widthOf(from), to);
}

/// One row of a matrix, one element of a vector of integers, or a whole array.
Value PartScheduler::viewOperand(Value operand, Value row) {
  auto type = dyn_cast<ShapedType>(operand.getType());
  if (!type)
    return values[operand];
  if (operand.getDefiningOp<ReadOp>())
    return viewRow({values[operand], nullptr, 0}, b.index(0), widthOf(operand));
  Place place = places[operand];
  if (type.getRank() == 2)
    return viewRow(place, row, widthOf(operand));
  return memref::ViewOp::create(b, MemRefType::get(1, type.getElementType()),
                                place.bytes, b.mul(row, place.stride),
                                ValueRange());
}

void PartScheduler::embed(EmbedOp op, Value row) {
  Value id =
      memref::LoadOp::create(b, viewOperand(op.getTokens(), row), b.index(0));
  Value token = arith::IndexCastOp::create(b, b.getIndexType(), id);
  Value into = viewOperand(op, row);
  b.branch(
      b.less(token, b.index(0)),
      [&] { copyRow(viewOperand(op.getGiven(), row), into); },
      [&] {
        LookupOp::create(b, getKernel(op.getWeight()).getSymName(),
                         values[op.getWeight()], token, into);
      });
}

void PartScheduler::pack(PackActivationsOp op, Value row) {
  ArrayRef<Packing> targets = packings[op];
  if (targets.empty())
    return;
  SmallVector<Attribute> kernels;
  IndexBuilder::Values buffers;
  for (Packing target : targets.drop_front()) {
    kernels.push_back(SymbolRefAttr::get(target.kernel));
    buffers.push_back(target.bytes);
  }
  auto [kernel, packed] = targets.front();
  Place input = places[op.getInput()];
  Value one = memref::ViewOp::create(
      b,
      MemRefType::get({ShapedType::kDynamic, widthOf(op.getInput())},
                      b.getF32Type()),
      input.bytes, b.mul(row, input.stride), b.index(1));

  // The last row fills the last tile, so that no stale bytes are multiplied.
  Value slots, next = b.add(row, b.index(1));
  for (const Tile &tile : llvm::reverse(getPlan(kernel).tiles())) {
    Value filled = b.mul(b.ceilDiv(input.rows, tile.rows), tile.rows);
    slots = slots ? b.select(b.atMost(input.rows, b.index(tile.maxRows())),
                             filled, slots)
                  : filled;
  }
  Value end = b.select(b.less(next, input.rows), next, slots);
  b.loop(row, end, 1, [&](Value slot) {
    PackRowOp::create(b, kernel.getSymName(), one, b.index(0), packed, slot,
                      kernels.empty() ? nullptr : b.getArrayAttr(kernels),
                      buffers, values.lookup(op.getWeight()));
  });
}

/// Of the chunk's first token.
Value PartScheduler::getFirstSlot(AttentionOp op) {
  return b.sub(places[op.getVisible()].rows, places[op.getKeys()].rows);
}

void PartScheduler::append(AttentionOp op, Value row) {
  Value slot = b.add(getFirstSlot(op), row);
  Value block = viewBytes(values[op],
                          b.mul(b.div(slot, CacheLayout::kTokens), blockBytes));
  Value keys = viewOperand(op.getKeys(), row);
  Value rowValues = viewOperand(op.getValues(), row);
  AppendOp::create(b, keys, rowValues, block, b.rem(slot, CacheLayout::kTokens),
                   op.getHeadSize());
}

void PartScheduler::runRows(ArrayRef<Operation *> ops, Value rows) {
  forEachRow(rows, [&](Value row) {
    for (Operation *op : ops) {
      if (auto lookup = dyn_cast<EmbedOp>(op)) {
        embed(lookup, row);
      } else if (auto packing = dyn_cast<PackActivationsOp>(op)) {
        pack(packing, row);
      } else if (auto attention = dyn_cast<AttentionOp>(op)) {
        append(attention, row);
      } else {
        OperationState state(op->getLoc(), op->getName());
        for (Value operand : op->getOperands())
          state.addOperands(viewOperand(operand, row));
        state.addOperands(viewOperand(op->getResult(0), row));
        state.addAttributes(op->getAttrDictionary().getValue());
        b.create(state);
      }
    }
  });
}

//===----------------------------------------------------------------------===//
// Panels
//===----------------------------------------------------------------------===//

/// The epilogue runs while the panel's products are still in the cache.
void PartScheduler::runPanel(MatmulOp op, Value panel) {
  KernelOp kernel = getKernel(op.getWeight());
  KernelPlan plan = getPlan(kernel);
  Place products = places[op];
  Value first = b.mul(panel, kPanelChannels);
  Value end =
      b.min(b.add(first, b.index(kPanelChannels)), b.index(widthOf(op)));
  Value firstStrip = b.div(first, plan.layout.strip),
        endStrip = b.ceilDiv(end, plan.layout.strip), into = viewRows(products);
  chooseTile(b, plan, products.rows, [&](const Tile &tile) {
    result.scratchBytes =
        std::max(result.scratchBytes, plan.scratchBytes(tile));
    Value scratch;
    if (tile.staging == Staging::Panel)
      scratch = ScratchOp::create(b, b.getBytesType());
    RunOp::create(b, kernel.getSymName(), tile.getAttr(b.getContext()),
                  values[op.getWeight()], firstStrip, endStrip,
                  findPacking(op.getInput(), kernel), products.rows, into,
                  b.index(0), scratch);
  });

  std::optional<Combiner> epilogue = op.getEpilogue();
  if (!epilogue)
    return;
  b.loop(b.index(0), products.rows, 1, [&](Value row) {
    auto view = [&](const Place &place) -> Value {
      Value offset = b.mul(row, place.stride);
      offset = b.add(offset, b.mul(first, 4));
      return memref::ViewOp::create(
          b, MemRefType::get(ShapedType::kDynamic, b.getF32Type()), place.bytes,
          offset, b.sub(end, first));
    };
    Value own = view(products);
    CombineOp::create(b, Type(), *epilogue, own, view(places[op.getOther()]),
                      own);
  });
}

void PartScheduler::runPanels(ArrayRef<Operation *> ops, Value rows) {
  // A matmul whose epilogue reads another's products follows it, panel by
  // panel. Such chains take the loop's iterations one after the other.
  std::vector<SmallVector<MatmulOp, 2>> chains;
  int64_t total = 0;
  auto countPanels = [](MatmulOp op) {
    return ceilDiv(widthOf(op), kPanelChannels);
  };
  for (Operation *op : ops) {
    auto matmul = cast<MatmulOp>(op);
    auto chain = llvm::find_if(chains, [&](ArrayRef<MatmulOp> chain) {
      return matmul.getOther() &&
             llvm::is_contained(chain, matmul.getOther().getDefiningOp());
    });
    if (chain != chains.end()) {
      chain->push_back(matmul);
      continue;
    }
    chains.push_back({matmul});
    total += countPanels(matmul);
  }

  Value count = b.select(b.less(b.index(0), rows), b.index(total), b.index(0));
  b.parallelLoop(count, [&](Value iteration) {
    auto runFrom = [&](auto &self, size_t chain, int64_t start) -> void {
      int64_t end = start + countPanels(chains[chain].front());
      auto runChain = [&] {
        for (MatmulOp op : chains[chain])
          runPanel(op, b.sub(iteration, b.index(start)));
      };
      if (end == total)
        return runChain();
      b.branch(b.less(iteration, b.index(end)), runChain,
               [&] { self(self, chain + 1, end); });
    };
    runFrom(runFrom, 0, 0);
  });
}

//===----------------------------------------------------------------------===//
// Heads
//===----------------------------------------------------------------------===//

void PartScheduler::attend(AttentionOp op) {
  int64_t heads = widthOf(op.getKeys()) / int64_t(op.getHeadSize()),
          group = widthOf(op.getQueries()) / widthOf(op.getKeys());
  Value rows = places[op].rows, firstSlot = getFirstSlot(op);
  Value queries = viewRows(places[op.getQueries()]),
        into = viewRows(places[op]);
  auto runTiles = [&](int64_t tileRows) {
    Value tiles = b.ceilDiv(rows, tileRows);
    b.parallelLoop(b.mul(tiles, heads), [&](Value task) {
      // A head's tiles follow each other and share its keys in the cache. The
      // last has the most work, and goes first, so that threads end together.
      Value head = arith::DivUIOp::create(b, task, tiles);
      Value later = arith::RemUIOp::create(b, task, tiles);
      Value row = b.mul(b.sub(b.sub(tiles, b.index(1)), later), tileRows);
      AttendOp::create(b, queries, head, row, values[op],
                       places[op.getVisible()].bytes, firstSlot, into, tileRows,
                       group, op.getHeadSize(), blockBytes, op.getWindowAttr());
    });
  };
  b.branch(
      b.atMost(rows, b.index(1)), [&] { runTiles(1); },
      [&] { runTiles(ceilDiv(kQueriesPerTask, group)); });
}
