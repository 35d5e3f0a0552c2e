//===- PartLoops.cpp - The parallel loop of each phase --------------------===//

#include "qfuse/Transforms/Schedule/PartScheduler.h"

using namespace mlir;
using namespace qfuse;

KernelOp PartScheduler::getKernel(Value weight) {
  return getKernel(
      symbols.lookup<ParamOp>(weight.getDefiningOp<WeightOp>().getParam()));
}

KernelOp PartScheduler::getKernel(ParamOp param) {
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

void PartScheduler::copyRow(Value from, Value to) {
  ColumnsOp::create(b, Type(), from, 0, widthOf(from), widthOf(from), to);
}

/// One row of a matrix, one element of a vector of integers, or a whole array.
Value PartScheduler::viewOperand(Value operand, Value row, Value rows) {
  if (!places.contains(operand))
    return operand.getDefiningOp<ReadOp>()
               ? b.view(values[operand], b.index(0),
                        cast<ShapedType>(operand.getType()).getNumElements(),
                        b.getF32Type())
               : values[operand];
  auto type = cast<ShapedType>(operand.getType());
  Place place = places[operand];
  if (type.getRank() == 1 && rows) // A longer vector ends with the chunk.
    row = b.add(row, b.sub(place.rows, rows));
  return b.view(place.bytes, b.mul(row, place.stride),
                type.getRank() == 1 ? 1 : widthOf(operand),
                type.getElementType());
}

Value PartScheduler::viewPiece(const Place &place, Value row, Value piece,
                               int64_t width) {
  return b.view(place.bytes,
                b.add(b.mul(row, place.stride), b.mul(piece, 4 * width)), width,
                b.getF32Type());
}

void PartScheduler::embed(EmbedOp op, Value row) {
  Value table = op.getWeight(), tokens = viewOperand(op.getTokens(), row);
  int64_t k = widthOf(table);
  b.loop(b.index(0), b.index(widthOf(op) / k), 1, [&](Value piece) {
    Value token = b.loadIndex(tokens, piece);
    Value into = viewPiece(places[op], row, piece, k);
    auto lookUp = [&] {
      if (table.getDefiningOp<ReadOp>())
        copyRow(viewRow({values[table], nullptr, 4 * k}, token, k), into);
      else
        LookupOp::create(b, getKernel(table).getSymName(), values[table], token,
                         into);
    };
    if (!op.getGiven())
      return lookUp();
    b.branch(
        b.less(token, b.index(0)),
        [&] { copyRow(viewOperand(op.getGiven(), row), into); }, lookUp);
  });
}

void PartScheduler::merge(MergeOp op, Value row) {
  int64_t width = widthOf(op.getInput()), count = widthOf(op) / width;
  b.loop(b.index(0), b.index(count), 1, [&](Value piece) {
    copyRow(viewOperand(op.getInput(), b.add(b.mul(row, count), piece)),
            viewPiece(places[op], row, piece, width));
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
  Value one = b.view(input.bytes, b.mul(row, input.stride),
                     {ShapedType::kDynamic, widthOf(op.getInput())},
                     b.getF32Type(), b.index(1));

  // The last row fills the last tile, so that no stale bytes are multiplied.
  Value slots = countSlots(b, getTiles(kernel, isa), input.rows),
        next = b.add(row, b.index(1));
  Value end = b.select(b.less(next, input.rows), next, slots);
  b.loop(row, end, 1, [&](Value slot) {
    PackRowOp::create(b, kernel.getSymName(), one, b.index(0), packed, slot,
                      kernels.empty() ? nullptr : b.getArrayAttr(kernels),
                      buffers, values.lookup(op.getWeight()));
  });
}

void PartScheduler::runRows(ArrayRef<Operation *> ops, Value rows) {
  forEachRow(b, rows, [&](Value row) {
    for (Operation *op : ops) {
      if (auto lookup = dyn_cast<EmbedOp>(op)) {
        embed(lookup, row);
      } else if (auto merging = dyn_cast<MergeOp>(op)) {
        merge(merging, row);
      } else if (auto packing = dyn_cast<PackActivationsOp>(op)) {
        pack(packing, row);
      } else if (auto attention = dyn_cast<AttentionOp>(op)) {
        append(attention, row);
      } else {
        OperationState state(op->getLoc(), op->getName());
        for (Value operand : op->getOperands())
          state.addOperands(viewOperand(operand, row, rows));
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

Value PartScheduler::viewRun(Value bytes, Value offset, Value first,
                             Value count) {
  return b.view(bytes, b.add(offset, b.mul(first, 4)), ShapedType::kDynamic,
                b.getF32Type(), count);
}

/// The epilogue runs while the panel's products are still in the cache.
void PartScheduler::runPanel(MatmulOp op, Value panel) {
  KernelOp kernel = getKernel(op.getWeight());
  int64_t strip = getPlan(kernel).layout.strip;
  Place products = places[op];
  Value first = b.mul(panel, kPanelChannels);
  Value end =
      b.min(b.add(first, b.index(kPanelChannels)), b.index(widthOf(op)));
  Value firstStrip = b.div(first, strip), endStrip = b.ceilDiv(end, strip);
  needScratch(getStagingBytes(kernel, isa));
  runStrips(b, kernel, isa,
            {values[op.getWeight()], firstStrip, endStrip,
             findPacking(op.getInput(), kernel), products.rows,
             viewRows(products), b.index(0)});

  std::optional<Combiner> epilogue = op.getEpilogue();
  if (!epilogue)
    return;
  b.loop(b.index(0), products.rows, 1, [&](Value row) {
    Value count = b.sub(end, first);
    auto view = [&](const Place &place) {
      return viewRun(place.bytes, b.mul(row, place.stride), first, count);
    };
    Value own = view(products);
    if (op.getOther())
      CombineOp::create(b, Type(), *epilogue, own, view(places[op.getOther()]),
                        /*limit=*/nullptr, own);
    else
      ActivateOp::create(b, Type(), *epilogue, own, own);
  });
}

void PartScheduler::runPanels(ArrayRef<Operation *> ops, Value rows) {
  // A matmul whose epilogue reads another's products follows it, panel by
  // panel. Such chains take the loop's iterations one after the other.
  std::vector<SmallVector<MatmulOp, 2>> chains;
  SmallVector<int64_t> starts;
  int64_t total = 0;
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
    starts.push_back(total);
    total += ceilDiv(widthOf(matmul), kPanelChannels);
  }

  Value count = b.select(b.less(b.index(0), rows), b.index(total), b.index(0));
  b.parallelLoop(count, [&](Value iteration) {
    b.dispatch(iteration, starts, [&](size_t chain, Value panel) {
      for (MatmulOp op : chains[chain])
        runPanel(op, panel);
    });
  });
}
