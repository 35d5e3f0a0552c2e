//===- Fragments.cpp - The simulator's layouts against upstream's ---------===//

#include "qfuse/Simulator/Fragments.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/NVGPU/Utils/MMAUtils.h"
#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace qfuse::simulator;
using nvgpu::MatMulOperandRole;

/// Prints how many of the warp's values lie where upstream has them.
static void compare(OpBuilder &builder, StringRef name,
                    const nvgpu::WarpMatrixInfo &operand,
                    function_ref<Coordinates(int, int)> locate) {
  AffineMap map = nvgpu::getLaneIdAndValueIdToOperandCoord(
                      builder, builder.getUnknownLoc(), operand)
                      .value_or(AffineMap());
  int agreeing = 0, all = int(operand.vectorType.getNumElements());
  for (int index = 0; index < all; ++index) {
    auto [row, column] = locate(index % 32, index / 32);
    agreeing += map.compose({index % 32, index / 32}) ==
                SmallVector<int64_t, 4>{row, column};
  }
  llvm::outs() << name << ": " << agreeing << " of " << all << "\n";
}

int main() {
  MLIRContext context;
  context.loadDialect<LLVM::LLVMDialect>();
  OpBuilder builder(&context);
  nvgpu::WarpMatrixInfo a = {VectorType::get({16, 16}, builder.getF16Type()),
                             MatMulOperandRole::A};
  compare(builder, "A", a, locateInA);
  // Upstream describes B by its transpose.
  compare(
      builder, "B",
      {VectorType::get({8, 16}, builder.getF16Type()), MatMulOperandRole::B},
      [](int lane, int value) {
        auto [k, n] = locateInB(lane, value);
        return Coordinates{n, k};
      });
  compare(
      builder, "C",
      {VectorType::get({16, 8}, builder.getF32Type()), MatMulOperandRole::C},
      locateInC);

  // From the rows that upstream has each lane address, ldmatrix must give A.
  AffineMap rows = nvgpu::getLaneIdToLdMatrixMatrixCoord(
                       builder, builder.getUnknownLoc(),
                       nvgpu::getLdMatrixParams(a, /*transpose=*/false)
                           .value_or(nvgpu::LdMatrixParams()))
                       .value_or(AffineMap());
  compare(builder, "ldmatrix", a, [&](int lane, int value) {
    auto [addressLane, offset] = locateInMatrices(lane, value / 2);
    SmallVector<int64_t, 4> start =
        rows.compose(ArrayRef<int64_t>{addressLane});
    return Coordinates{int(start[0]), int(start[1]) + offset / 2 + value % 2};
  });
}
