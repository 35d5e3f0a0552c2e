//===- LaneWeights.h - One lane's weights, on any GPU -----------*- C++ -*-===//

#ifndef QFUSE_CODEGEN_GPU_LANEWEIGHTS_H
#define QFUSE_CODEGEN_GPU_LANEWEIGHTS_H

#include "qfuse/CodeGen/GPU/DeviceBuilder.h"

namespace qfuse {

/// One lane's share of one step group of one strip: 16 k of two channels, as
/// FragmentLayout.h draws them. Its "places" number those k.
class LaneWeights {
public:
  using Value = mlir::Value;
  using Values = IndexBuilder::Values;

  /// Fills shared memory with the values of the plan's table, if it has one. A
  /// barrier must follow.
  static Address buildTable(DeviceBuilder &b, const GpuPlan &plan);
  /// A place's k within the step group, less twice the lane's number in its
  /// channel.
  static int64_t findK(int64_t place) { return place / 2 * 8 + place % 2; }
  /// A lane's words of a step group in global or shared memory.
  static Values loadWords(DeviceBuilder &b, const GpuPlan &plan,
                          Address stepGroup, Value lane);
  /// Where a lane finds the scales of one of a step group's blocks.
  static Address locateFactors(DeviceBuilder &b, const GpuPlan &plan,
                               Address strip, Value stepGroup, Value lane,
                               int64_t block);
  /// For two levels: the scales of the lane's two channels, and then any
  /// biases.
  static Values multiplyLevels(DeviceBuilder &b, const GpuPlan &plan,
                               Address strip, Value stepGroup, Value lane,
                               int64_t block);

  LaneWeights(DeviceBuilder &b, const GpuPlan &plan, Address table,
              Address strip, Value stepGroup, Value lane);

  int64_t placesPerBlock() const {
    return kLaneSize / plan.blocksPerStepGroup();
  }
  /// The first operand of GpuPlan.h's formula, in f32.
  Value getValue(int64_t place, int64_t channel);
  /// The codes of places 4 * `step` + {0, 2, 1, 3} as signed bytes, less
  /// `getByteCentre`.
  Value getBytes(int64_t step, int64_t channel);
  int64_t getByteCentre() const {
    return plan.layout.scheme.bits == 8 ? 128 : 0;
  }

  Value getScale(int64_t block, int64_t channel);
  Value getOffset(int64_t block, int64_t channel);
  Value getCentre(int64_t block, int64_t channel);

private:
  Value gatherCode(int64_t pair, int64_t half, int64_t lowest);

  DeviceBuilder &b;
  const GpuPlan &plan;
  Address table;
  Values words;
  /// For each block: where its factors are, and the scales and then the offsets
  /// of both channels.
  SmallVector<Address, 4> places;
  SmallVector<Values, 4> factors;
};

} // namespace qfuse

#endif // QFUSE_CODEGEN_GPU_LANEWEIGHTS_H
