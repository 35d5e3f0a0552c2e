//===- ScheduleLaunches.cpp - The programs behind a GPU's layers ----------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Schedule/Launches.h"

namespace qfuse {
#define GEN_PASS_DEF_SCHEDULELAUNCHESPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static SmallVector<Operation *> buildPrograms(KernelOp kernel) {
  SmallVector<Operation *> programs;
  auto add = [&](Job job, ArrayRef<WarpTile> tiles) {
    ProgramOp program = createProgram(
        kernel.getLoc(), stringifyJob(job) + "_" + kernel.getSymName(), job,
        tiles);
    program.setKernel(kernel.getSymName());
    programs.push_back(program);
  };
  if (getScheme(kernel.getType()).sides.preparesInput())
    add(Job::Prepare, kPlainTile);
  add(Job::Multiply, fitTiles(kernel));
  return programs;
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
  if (!target || (target->gpu && failed(replaceLayers(getOperation(), *target,
                                                      buildPrograms))))
    signalPassFailure();
}
