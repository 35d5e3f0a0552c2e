//===- MatmulJobs.cpp - The jobs of a dispatch's matmuls, and of a layer --===//

#include "qfuse/CodeGen/GPU/Product.h"
#include "qfuse/CodeGen/GPU/ProgramBuilder.h"

using namespace mlir;
using namespace qfuse;

namespace {
/// The words of a program for `qfuse_linear`. A multiplying one has N columns,
/// and writes f32 if `outputIsF32` and else the type of its input.
struct LayerWords {
  explicit LayerWords(ProgramBuilder &b)
      : kernel(SymbolTable::lookupNearestSymbolFrom<KernelOp>(
            b.program, b.program.getKernelAttr())),
        plan(getLayout(kernel.getType()), kernel.getActivations(), b.tile),
        weights(b.words[2]), input(b.words[3]), output(b.words[4]),
        outputIsF32(b.words[5]),
        denseBytes(plan.layout.k * bytesOf(plan.input.floats)) {}

  KernelOp kernel;
  GpuPlan plan;
  Value weights, input, output, outputIsF32;
  /// Of a row of the caller's.
  int64_t denseBytes;
};
} // namespace

static Value countTileRows(ProgramBuilder &b, Value first) {
  return b.min(b.sub(b.rows, first), b.index(b.tile.rows));
}

void qfuse::buildPrepare(ProgramBuilder &b) {
  b.forTile(1, 1, [&](Value row, Value preparer) {
    if (!b.program.getKernel()) {
      auto op = b.getLast<PackActivationsOp>();
      return prepareRow(
          b, getLayout(op.getWeight().getType()), getPackedRow(op),
          b.getAddressOf(op.getWeight()),
          [&](Value k) { return b.read(op.getInput(), row, k); },
          b.locateRow(op, row), preparer);
    }
    LayerWords layer(b);
    const PackedRow &packed = layer.plan.input;
    Address input = b.jump(layer.input, row, layer.denseBytes);
    auto read = [&](Value k) {
      return b.getFloats(1, packed.floats,
                         b.advance(input, k, bytesOf(packed.floats)))[0];
    };
    prepareRow(b, layer.plan.layout, packed, layer.weights, read,
               b.jump(layer.output, row, packed.bytes), preparer);
  });
}

static void multiplyLayer(ProgramBuilder &b) {
  LayerWords layer(b);
  const GpuPlan &plan = layer.plan;
  int64_t stride = plan.layout.scheme.sides.preparesInput() ? plan.input.bytes
                                                            : layer.denseBytes;
  b.forTile(b.tile.rows, plan.channels(), [&](Value first, Value column) {
    auto locate = [&](Value row) {
      return b.jump(layer.input, b.add(first, row), stride);
    };
    buildProduct(
        {b, plan, layer.weights, b.columns, column, countTileRows(b, first),
         locate},
        [&](Value row, Value channel, Value total) {
          auto store = [&](FloatKind kind) {
            Value rowBytes = b.toAddress(b.mul(b.columns, bytesOf(kind)));
            b.putFloat(
                total, kind,
                b.advance(b.jump(layer.output, b.add(first, row), rowBytes),
                          channel, bytesOf(kind)));
          };
          b.branch(
              b.isZero(layer.outputIsF32), [&] { store(plan.input.floats); },
              [&] { store(FloatKind::F32); });
        });
  });
}

static GpuPlan getPlan(ProgramBuilder &b, MatmulOp op) {
  KernelOp kernel = b.kernels.find(op.getWeight());
  return {getLayout(kernel.getType()), kernel.getActivations(), b.tile};
}

/// The last matmul's totals go through the formulas in registers. The others'
/// wait in their own memory.
static void multiplyChain(ProgramBuilder &b, ArrayRef<Operation *> chain,
                          Value first, Value column) {
  auto matmuls = llvm::filter_to_vector(chain, llvm::IsaPred<MatmulOp>);
  auto finishChain = [&](Value row, Value channel, Value total) {
    llvm::DenseMap<Value, Value> known = {
        {matmuls.back()->getResult(0), total}};
    for (Operation *op : chain)
      if (auto formula = dyn_cast<linalg::GenericOp>(op))
        b.buildElement(formula, row, channel, known);
    // Values that share their memory are stored in their order.
    for (Operation *op : chain)
      if (Value element = known.lookup(op->getResult(0)))
        b.write(element, op->getResult(0), row, channel);
  };
  for (Operation *matmul : matmuls) {
    auto op = cast<MatmulOp>(matmul);
    b.setLoc(op.getLoc());
    GpuPlan plan = getPlan(b, op);
    auto locate = [&](Value row) {
      return b.locateRow(op.getInput(), b.add(first, row));
    };
    auto read = [&](Value row, Value k) {
      return b.read(op.getInput(), b.add(first, row), k);
    };
    Product product{b,
                    plan,
                    b.getAddressOf(op.getWeight()),
                    b.index(widthOf(op)),
                    column,
                    countTileRows(b, first),
                    locate,
                    read};
    if (!b.isInMemory(op.getInput()))
      product.locateInput = nullptr;
    buildProduct(product, [&](Value row, Value channel, Value total) {
      row = b.add(first, row);
      if (op == matmuls.back())
        finishChain(row, channel, total);
      else
        b.write(total, op, row, channel);
    });
  }
}

void qfuse::buildMultiply(ProgramBuilder &b) {
  if (b.program.getKernel())
    return multiplyLayer(b);
  SmallVector<SmallVector<Operation *>> chains =
      findChains(llvm::filter_to_vector(b.getOps(), [&](Operation *op) {
        return b.isInMemory(op->getResult(0));
      }));
  SmallVector<int64_t> starts;
  int64_t end = 0;
  for (ArrayRef<Operation *> chain : chains)
    end = starts.emplace_back(roundUp(end, kMaxTileChannels)) +
          widthOf(chain.front()->getResult(0));
  int64_t channels = getPlan(b, cast<MatmulOp>(chains[0][0])).channels();
  b.forTile(b.tile.rows, channels, [&](Value first, Value column) {
    b.buildPrologue();
    b.switchOn(column, starts, [&](size_t index, Value own) {
      ArrayRef<Operation *> chain = chains[index];
      b.when(b.less(own, b.index(widthOf(chain.front()->getResult(0)))),
             [&] { multiplyChain(b, chain, first, own); });
    });
  });
}
