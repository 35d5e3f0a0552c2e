//===- PartScheduler.h - From tensors to loops ----------------------------===//
//
// A scheduled part of the forward pass takes the pool, and as bytes the
// weights, its cache and its workspace. Then come its arguments, each tensor as
// bytes and a row count, and the bytes for its result.
//
// A private part takes its weights' offsets last, so that blocks of one kind
// become equal functions. The public one is a runtime::Forward.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DIALECT_TRANSFORMS_PARTSCHEDULER_H
#define QFUSE_DIALECT_TRANSFORMS_PARTSCHEDULER_H

#include "qfuse/Dialect/Transforms/Entries.h"
#include "qfuse/Dialect/Transforms/Forward.h"
#include "qfuse/Dialect/Transforms/Phases.h"

namespace qfuse {

struct ScheduledPart {
  mlir::func::FuncOp function;
  /// What a caller must pass for its last arguments.
  SmallVector<int64_t> offsets = {};
  /// `cacheBytes` is its share of each block of tokens.
  int64_t workspaceBytes = 0, scratchBytes = 0, cacheBytes = 0;
};

/// Its share of each block of tokens.
int64_t cacheBytesOf(AttentionOp op);

class PartScheduler {
public:
  using Value = mlir::Value;

  /// `blockBytes` is the whole model's cache for one block of tokens.
  PartScheduler(mlir::SymbolTable &symbols, ForwardOp forward,
                const InstructionSet &isa, int64_t blockBytes)
      : b(forward.getLoc(), forward.getContext()), symbols(symbols),
        forward(forward), isa(isa), blockBytes(blockBytes) {}

  /// Adds the function, and those that it calls, to the module.
  mlir::FailureOr<ScheduledPart> run(mlir::func::FuncOp part);

private:
  /// Where a tensor's rows are.
  struct Place {
    Value bytes, rows;
    int64_t stride;
  };
  /// Packed activations, as `kernel` and all that pack like it read them.
  struct Packing {
    KernelOp kernel;
    Value bytes;
  };

  // Buffers and calls, in PartScheduler.cpp.
  Value addArgument(mlir::Type type);
  void addArguments(mlir::func::FuncOp part);
  Value viewBytes(Value bytes, Value offset);
  Value viewRow(const Place &place, Value row, int64_t width);
  Value viewRows(const Place &place);
  Value locateWeights(Value read);
  Value passOffset(int64_t offset);
  Value takeWorkspace(Value owner, int64_t bytes);
  Value takeCache(int64_t bytes);
  void allocate(mlir::Operation *op);
  mlir::LogicalResult schedule(const Phase &phase);
  mlir::LogicalResult call(mlir::func::CallOp op);
  void copyRows(Value from, Value to, Value rows);
  void storeResults(mlir::ValueRange results);

  // The loops, in PartLoops.cpp.
  KernelOp getKernel(Value weight);
  KernelPlan getPlan(KernelOp kernel) const;
  Value findPacking(Value packed, KernelOp kernel);
  void forEachRow(Value rows, function_ref<void(Value)> body);
  void copyRow(Value from, Value to);
  Value viewOperand(Value operand, Value row);
  void embed(EmbedOp op, Value row);
  void pack(PackActivationsOp op, Value row);
  Value getFirstSlot(AttentionOp op);
  void append(AttentionOp op, Value row);
  void runRows(ArrayRef<mlir::Operation *> ops, Value rows);
  void runPanel(MatmulOp op, Value panel);
  void runPanels(ArrayRef<mlir::Operation *> ops, Value rows);
  void attend(AttentionOp op);

  IndexBuilder b;
  mlir::SymbolTable &symbols;
  ForwardOp forward;
  const InstructionSet &isa;
  int64_t blockBytes;

  ScheduledPart result;
  bool isEntry = false;
  Value pool, weights, cache, workspace;
  /// The result, or the logits; and the hidden states, `hiddenStride` apart.
  Value output, hidden, hiddenStride;
  /// The value that is computed straight into `output`, if any.
  Value returned;

  Arena arena;
  llvm::DenseMap<Value, SmallVector<int64_t, 1>> owned;
  llvm::DenseMap<Value, Place> places;
  llvm::DenseMap<Value, SmallVector<Packing, 1>> packings;
  /// Indices; the bytes of weights and arrays; and by its result, the bytes of
  /// an attention's cache.
  llvm::DenseMap<Value, Value> values;
};

} // namespace qfuse

#endif // QFUSE_DIALECT_TRANSFORMS_PARTSCHEDULER_H
