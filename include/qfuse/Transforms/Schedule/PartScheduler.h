//===- PartScheduler.h - From tensors to loops ----------------------------===//
//
// A scheduled part of the forward pass takes the pool, and as bytes the
// weights, its cache, its state and its workspace. Then come its arguments,
// each tensor of rows as bytes and a row count, and the bytes for its result.
//
// A private part takes its weights' offsets last, so that blocks of one kind
// become equal functions. A public one is a runtime::Forward or runtime::Tower.
//
// The workspace is planned for one chunk of rows. A tower cannot cut its rows
// into chunks, so it multiplies every offset by the number that they would
// make.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_TRANSFORMS_SCHEDULE_PARTSCHEDULER_H
#define QFUSE_TRANSFORMS_SCHEDULE_PARTSCHEDULER_H

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Schedule/Entries.h"
#include "qfuse/Transforms/Schedule/Phases.h"

namespace qfuse {

struct ScheduledPart {
  mlir::func::FuncOp function;
  /// What a caller must pass for its last arguments.
  SmallVector<int64_t> offsets = {};
  /// `cacheBytes` is its share of each block of tokens.
  int64_t workspaceBytes = 0, scratchBytes = 0, cacheBytes = 0, stateBytes = 0;
};

/// The part that callers enter by.
struct Root {
  mlir::func::FuncOp function = {};
  bool isTower = false;
  /// It returns its output, if any, and then so many hidden states.
  bool hasOutput = true;
  int64_t states = 0;
  /// The whole model's cache for one block of tokens.
  int64_t blockBytes = 0;
};

/// Its share of each block of tokens.
int64_t cacheBytesOf(AttentionOp op);

class PartScheduler {
public:
  using Value = mlir::Value;

  PartScheduler(mlir::SymbolTable &symbols, Root root,
                const InstructionSet &isa)
      : b(root.function.getLoc(), root.function.getContext()), symbols(symbols),
        root(root), isa(isa) {}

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
  Value viewRow(const Place &place, Value row, int64_t width);
  Value viewRows(const Place &place);
  Value locateWeights(Value read);
  Value passOffset(int64_t offset);
  Value takeWorkspace(Value owner, int64_t bytes);
  Value borrowWorkspace(int64_t bytes);
  Value takeState(int64_t bytes);
  Value takeCache(int64_t bytes);
  void allocate(mlir::Operation *op);
  mlir::LogicalResult check(mlir::Operation *op);
  mlir::LogicalResult schedule(const Phase &phase);
  mlir::LogicalResult call(mlir::func::CallOp op);
  void copyRows(Value from, Value to, int64_t stride);
  void storeResults(mlir::ValueRange results);

  // Rows and panels, in PartLoops.cpp.
  KernelOp getKernel(Value weight);
  KernelOp getKernel(ParamOp param);
  KernelPlan getPlan(KernelOp kernel) const;
  Value findPacking(Value packed, KernelOp kernel);
  void copyRow(Value from, Value to);
  Value viewOperand(Value operand, Value row, Value rows = nullptr);
  Value viewPiece(const Place &place, Value row, Value piece, int64_t width);
  /// `count` floats, from the `first` after `offset` bytes on.
  Value viewRun(Value bytes, Value offset, Value first, Value count);
  void embed(EmbedOp op, Value row);
  void merge(MergeOp op, Value row);
  void pack(PackActivationsOp op, Value row);
  void runRows(ArrayRef<mlir::Operation *> ops, Value rows);
  void needScratch(int64_t bytes) {
    result.scratchBytes = std::max(result.scratchBytes, bytes);
  }
  void runPanel(MatmulOp op, Value panel);
  void runPanels(ArrayRef<mlir::Operation *> ops, Value rows);

  // In PartSequences.cpp.
  void allocateCache(AttentionOp op);
  int64_t getBlockBytes(AttentionOp op) const;
  Value getFirstSlot(AttentionOp op);
  void append(AttentionOp op, Value row);
  void runAlone(AttentionOp op);
  void runAlone(ConvolveOp op);
  void runAlone(DeltaRuleOp op);

  // In PartExperts.cpp.
  class Grouping;
  void runAlone(GroupedMatmulOp op);

  IndexBuilder b;
  mlir::SymbolTable &symbols;
  Root root;
  const InstructionSet &isa;

  ScheduledPart result;
  bool isEntry = false;
  Value pool, weights, cache, state, workspace, chunks;
  /// The result, or the logits; and the hidden states, `hiddenStride` apart.
  Value output, hidden, hiddenStride;
  /// The value that is computed straight into `output`, if any.
  Value returned;

  Arena arena;
  llvm::DenseMap<Value, SmallVector<int64_t, 1>> owned;
  llvm::DenseMap<Value, Place> places;
  llvm::DenseMap<Value, SmallVector<Packing, 1>> packings;
  /// Indices and pixels; the bytes of weights and arrays; and by its result,
  /// the bytes of an attention's cache.
  llvm::DenseMap<Value, Value> values;
};

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_SCHEDULE_PARTSCHEDULER_H
