//===- Lookup.cpp - One channel of packed weights -------------------------===//

#include "qfuse/CodeGen/CPU/Kernels.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "qfuse/CodeGen/CPU/Sides.h"

using namespace mlir;
using namespace qfuse;

// Unpacks the whole strip as a float kernel would, and keeps one lane. That
// wastes a few microseconds per token, and needs no second reading of the
// layout.
void qfuse::buildLookup(KernelBuilder &b, const LookupOperands &lookup) {
  const WeightLayout &layout = b.plan.layout;
  Address strip =
      b.locateStrip(lookup.weights, b.div(lookup.channel, layout.strip));
  Value channel = b.rem(lookup.channel, layout.strip);
  Address spill = b.allocateOnStack(b.plan.vectorBytes());
  Address lane = b.advance(spill, channel, 4);
  b.forEachBlock([&](const BlockPosition &at) {
    PackedWeights weights(b, strip, at);
    Address firstK =
        b.locateBlock({}, at, {0, [](int64_t size) { return size; }});
    Factors factors = weights.factors(0);
    Value offset = factors.offset ? factors.offset : b.splat(b.floats(), 0);
    IndexBuilder::Values none;
    weights.forEachStep(
        0, weights.steps, 1, none, [&](int64_t step, Value skipped) {
          for (int64_t part : llvm::seq(kStepSize)) {
            Value values = weights.operand(step, part, 0);
            b.store(layout.scheme.isDense()
                        ? values
                        : b.multiplyAdd(offset, values, factors.scale),
                    spill);
            Address k =
                b.advance(firstK + step * kStepSize + part, skipped, kStepSize);
            Value value = b.load(VectorType::get(1, b.getF32Type()), lane);
            vector::StoreOp::create(b, value, lookup.into, b.indexOf(k));
          }
        });
  });
  finishLookup(b, lookup.weights, b.advance(strip, channel, 4), lookup.into);
}
