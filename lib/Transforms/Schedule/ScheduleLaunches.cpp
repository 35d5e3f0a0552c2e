//===- ScheduleLaunches.cpp - Choose a GPU's tiles ------------------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Schedule/MatmulTasks.h"

#include "mlir/IR/Builders.h"
#include "qfuse/Target/CUDA/GpuPlan.h"

namespace qfuse {
#define GEN_PASS_DEF_SCHEDULELAUNCHESPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static SmallVector<Operation *> buildLaunches(const GpuArchitecture &gpu,
                                              KernelOp kernel) {
  OpBuilder builder(kernel.getContext());
  SmallVector<Operation *> launches;
  for (auto [maxRows, tile] : kernel.getNarrow() ? gpu.narrow : gpu.wide) {
    GpuPlan plan(getLayout(kernel.getType()), kernel.getActivations(), tile);
    plan.fit(gpu.sharedBytes);
    std::string name = (kernel.getSymName() + "_rows").str() +
                       (maxRows ? std::to_string(maxRows) : "_any");
    launches.push_back(LaunchOp::create(
        builder, kernel.getLoc(), name, kernel.getSymName(),
        plan.tile.getAttr(builder.getContext()),
        maxRows ? builder.getI64IntegerAttr(maxRows) : nullptr));
  }
  return launches;
}

namespace {
struct ScheduleLaunches
    : qfuse::impl::ScheduleLaunchesPassBase<ScheduleLaunches> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ScheduleLaunches::runOnOperation() {
  std::optional<Target> target = Target::of(getOperation());
  auto build = [&](KernelOp kernel) {
    return buildLaunches(*target->gpu, kernel);
  };
  if (!target ||
      (target->gpu && failed(replaceLayers(getOperation(), *target, build))))
    signalPassFailure();
}
