//===- MemoryBuilder.h - Vectors at byte addresses ------------------------===//

#ifndef QFUSE_CODEGEN_COMMON_MEMORYBUILDER_H
#define QFUSE_CODEGEN_COMMON_MEMORYBUILDER_H

#include "qfuse/Quant/Scheme.h"
#include "qfuse/Transforms/IndexBuilder.h"
#include "llvm/Support/Alignment.h"

namespace qfuse {

/// A place in a `memref<?xi8>`: `offset`, which may be null, plus `bytes`. On a
/// GPU the buffer is an address, or null for shared memory.
/// Keeping the constant apart lets it become an instruction's displacement.
struct Address {
  mlir::Value buffer, offset = nullptr;
  int64_t bytes = 0;

  Address operator+(int64_t more) const {
    return {buffer, offset, bytes + more};
  }
};

/// What the CPU's and the GPU's generators share.
class MemoryBuilder : public IndexBuilder {
public:
  using IndexBuilder::IndexBuilder;

  static mlir::VectorType vectorOf(int64_t bytes, mlir::Type element);

  /// A constant scalar, or a vector of it.
  Value splat(mlir::Type type, double value);
  Value bitcast(Value vector, mlir::Type element);

  /// `address` moved on by `count` times `stride`; by nothing if it is null.
  Address advance(Address address, Value count, int64_t stride);
  Value indexOf(Address address);

  Value load(mlir::VectorType type, Address address,
             llvm::MaybeAlign alignment = {});
  Value loadScalar(mlir::Type type, Address address);
  /// Takes a vector or a scalar.
  void store(Value value, Address address, llvm::MaybeAlign alignment = {});

  /// The f32 of the 8-bit scale in each i32 of `words`.
  Value widenScales(Value words, FloatKind kind);

  /// One butterfly of the sides' rotation, not yet normalized.
  Values mix(const Sides &sides, ArrayRef<Value> inputs);

  /// The helpers from here on are for CPU code only.
  Value viewFloats(Address address, ArrayRef<int64_t> shape);
  Address allocateOnStack(int64_t size);
  void prefetch(Address address, bool intoL1 = true);
};

} // namespace qfuse

#endif // QFUSE_CODEGEN_COMMON_MEMORYBUILDER_H
