//===- Probes.cpp - Loops that find a CPU's limits ------------------------===//

#include "qfuse/CodeGen/CPU/Probes.h"

#include "mlir/Dialect/AMX/AMXDialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "qfuse/CodeGen/CPU/KernelBuilder.h"
#include "qfuse/Dialect/Ops.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

/// Runs `step` on registers that start from and end in the buffer, so that
/// none of it can be optimised away.
static void iterate(KernelBuilder &b, Address buffer, Value count,
                    VectorType type, int64_t registers,
                    function_ref<Value(Value, int64_t, Value)> step) {
  Values state;
  for (int64_t index : llvm::seq(registers))
    state.push_back(b.load(type, buffer + index * bitsIn(type) / 8));
  auto loop = scf::ForOp::create(b, b.index(0), count, b.index(1), state);
  b.setInsertionPointToStart(loop.getBody());
  for (int64_t index : llvm::seq(registers))
    state[index] =
        step(loop.getRegionIterArg(index), index, loop.getInductionVar());
  scf::YieldOp::create(b, state);
  b.setInsertionPointAfter(loop);
  for (int64_t index : llvm::seq(registers))
    b.store(loop.getResult(index), buffer + index * bitsIn(type) / 8);
}

/// Two streams, since one does not keep enough reads in flight.
static int64_t buildRead(KernelBuilder &b, Address buffer, Value count) {
  constexpr int64_t kStreams = 2, kPrefetchBytes = 2048;
  int64_t size = b.plan.vectorBytes(), perLine = kCacheLineBytes / size;
  iterate(b, buffer, count, b.bytes(), kStreams * perLine,
          [&](Value mixed, int64_t index, Value line) {
            Address from =
                b.advance(buffer, count, index / perLine * kCacheLineBytes);
            from =
                b.advance(from, line, kCacheLineBytes) + index % perLine * size;
            if (index % perLine == 0)
              b.prefetch(from + kPrefetchBytes);
            return arith::XOrIOp::create(b, mixed, b.load(b.bytes(), from));
          });
  return kStreams * kCacheLineBytes;
}

static int64_t buildAmxPeak(KernelBuilder &b, Address buffer, Value count) {
  constexpr int64_t kChains = 4, kProducts = 64;
  b.loop(b.index(0), count, 1, [&](Value) {
    Value weights = b.loadAmx(buffer, kAmxRows, kCacheLineBytes, 0);
    Value values = b.loadAmx(buffer, kAmxRows, kCacheLineBytes, 0);
    Values sums(kChains);
    for (Value &sum : sums)
      sum = b.zeroAmx();
    for (int64_t index : llvm::seq(kProducts))
      sums[index % kChains] =
          b.multiplyAdd(sums[index % kChains], weights, values);
    for (Value sum : sums)
      b.storeAmx(sum, buffer + kCacheLineBytes);
  });
  return 2 * kProducts * kAmxRows * b.plan.isa.lanes *
         b.operands().getNumElements();
}

static int64_t buildPeak(KernelBuilder &b, Address buffer, Value count) {
  const KernelPlan &plan = b.plan;
  if (plan.usesAmx())
    return buildAmxPeak(b, buffer, count);
  VectorType sums = b.sums(), operands = b.operands();
  int64_t chains = plan.isa.registers * 3 / 4 * bitsIn(operands) / bitsIn(sums);
  Value operand = b.load(operands, buffer);
  // Each product takes its chain's sum as an operand, or LLVM would hoist it
  // out of the loop.
  iterate(b, buffer, count, sums, chains,
          [&](Value sum, int64_t, Value) -> Value {
            if (plan.usesPairDot())
              return b.multiplyAdd(sum, operand, operand);
            if (!plan.isInteger)
              return vector::FMAOp::create(b, sum, operand, operand);
            Value codes =
                b.slice(b.bitcast(sum, b.getI8Type()), 0, plan.vectorBytes());
            return b.multiplyAdd(sum, codes, operand);
          });
  return 2 * chains * plan.span() * operands.getNumElements();
}

ProbeFunction qfuse::buildProbe(ModuleOp module, const InstructionSet &isa,
                                Probe probe) {
  module.getContext()
      ->loadDialect<amx::AMXDialect, arith::ArithDialect, func::FuncDialect,
                    memref::MemRefDialect, scf::SCFDialect,
                    vector::VectorDialect>();
  Activations activations = Activations::F32;
  for (Activations other : {Activations::Int8, Activations::BF16})
    if (getPeakProbe(other) == probe)
      activations = other;
  KernelPlan plan({}, activations, isa,
                  {.rows = kAmxRows, .staging = Staging::Panel});
  KernelBuilder b(module.getLoc(), plan);
  std::string name =
      formatv("qfuse_probe{0}", module.getBody()->getOperations().size());
  auto function = func::FuncOp::create(
      b, name, b.getFunctionType({b.getBytesType(), b.getIndexType()}, {}));
  module.push_back(function);
  getDialect(module).getIsaAttrHelper().setAttr(function,
                                                b.getStringAttr(isa.name));
  b.enter(function.addEntryBlock());
  Address buffer{function.getArgument(0)};
  Value count = function.getArgument(1);
  int64_t amount = probe == Probe::Read ? buildRead(b, buffer, count)
                                        : buildPeak(b, buffer, count);
  func::ReturnOp::create(b);
  return {"_mlir_ciface_" + name, amount};
}
