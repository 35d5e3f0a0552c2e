//===- DeviceBuilder.h - One thread of any GPU ------------------*- C++ -*-===//

#ifndef QFUSE_CODEGEN_GPU_DEVICEBUILDER_H
#define QFUSE_CODEGEN_GPU_DEVICEBUILDER_H

#include "qfuse/CodeGen/Common/MathBuilder.h"
#include "qfuse/Dialect/Ops.h"
#include "qfuse/Target/GPU/GpuPlan.h"

namespace qfuse {

/// Threads meet only in shared memory and at barriers, so the code is right for
/// any size of subgroup. An index may have just 32 bits, so it is an offset
/// within one row, strip or page; `jump` goes from one of those to another.
class DeviceBuilder : public MathBuilder {
public:
  DeviceBuilder(mlir::Location loc, const WarpTile &tile)
      : MathBuilder(loc), tile(tile), threads(tile.threads()) {}

  /// Starts on a `gpu.func`'s entry block, and sets the values below.
  void enterKernel(mlir::Block *entry);

  const WarpTile tile;
  const int64_t threads;
  Value thread, warp, lane;
  /// The number of the workgroup's cluster, and its own within that.
  Value cluster, rank;

  Value real(double value) { return splat(getF32Type(), value); }
  Value word(uint32_t bits);
  Value toIndex(Value integer);
  Value toWord(Value index);
  Value toAddress(Value index);
  Value max(Value a, Value b);
  Value both(Value a, Value b);
  Value equal(Value a, Value b);
  Value isZero(Value a) { return equal(a, constant(getZeroAttr(a.getType()))); }
  Value mask(Value bits, uint32_t mask);
  Value merge(Value bits, Value others);
  /// To the right, or if `distance` is negative to the left.
  Value shift(Value bits, int64_t distance);

  /// `base` plus `count` times `stride`, in 64 bits.
  Address jump(Value base, Value count, Value stride);
  Address jump(Value base, Value count, int64_t stride);

  Value get(mlir::Type type, Address address, bool isConstant = false);
  Value getFloat(Address address) { return get(getF32Type(), address); }
  Value getIndex(mlir::Type type, Address address) {
    return toIndex(get(type, address));
  }
  Value getAddress(Address address) { return get(getI64Type(), address); }
  /// These take an address that is aligned to the whole access, up to 16 bytes.
  Values getMany(int64_t count, mlir::Type element, Address address,
                 bool isConstant = false);
  void put(ArrayRef<Value> elements, Address address);
  /// So many floats of that kind, as f32.
  Values getFloats(int64_t count, FloatKind kind, Address address,
                   bool isConstant = false);
  void putFloat(Value x, FloatKind kind, Address address);
  Value pointTo(mlir::Type pointer, Address address);

  /// Between two f32 and a word of two 16-bit floats.
  Value packPair(Value first, Value second, FloatKind kind,
                 bool isExact = false);
  std::array<Value, 2> unpackPair(Value bits, FloatKind kind);

  /// Shared memory is a stack. A scope gives back what was taken within it, so
  /// it must end with a barrier.
  Address takeShared(int64_t bytes, int64_t alignment = kPieceBytes);
  struct Scope {
    explicit Scope(DeviceBuilder &b) : b(b), start(b.sharedEnd) {}
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope() { b.sharedEnd = start; }

    DeviceBuilder &b;
    int64_t start;
  };
  int64_t sharedBytes = 0;

  void barrier();
  /// The threads share the iterations from 0 to `count`.
  void spread(Value count, function_ref<void(Value)> body);
  void spread(int64_t count, function_ref<void(Value)> body);
  /// Gives each thread what `combine` makes of the values of its group of so
  /// many consecutive `lanes`, in a fixed order. All threads must call it.
  Value reduce(Value value, int64_t lanes,
               function_ref<Value(Value, Value)> combine);
  Value addUp(Value value, int64_t lanes);
  /// Multiplies each `block` of `size` floats by a Kronecker power of the
  /// Hadamard matrix of size `radix`, not yet normalized. Barriers must come
  /// before, and do follow.
  void rotate(Address floats, Value size, int64_t block, int64_t radix);

  std::pair<Value, Value> cosAndSin(Value angle) override;
  Value roundTo(Value x, mlir::FloatType half) override;

private:
  int64_t sharedEnd = 0;
};

} // namespace qfuse

#endif // QFUSE_CODEGEN_GPU_DEVICEBUILDER_H
