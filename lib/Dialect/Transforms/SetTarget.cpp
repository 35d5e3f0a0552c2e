//===- SetTarget.cpp - Say what to generate code for ----------------------===//

#include "qfuse/Dialect/Transforms/Passes.h"

#include "qfuse/Target/Target.h"

namespace qfuse {
#define GEN_PASS_DEF_SETTARGETPASS
#include "qfuse/Dialect/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {
struct SetTarget : qfuse::impl::SetTargetPassBase<SetTarget> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void SetTarget::runOnOperation() {
  ModuleOp module = getOperation();
  auto attribute = getDialect(module).getTargetAttrHelper();
  auto set = [&](StringRef name) {
    attribute.setAttr(module, StringAttr::get(&getContext(), name));
  };
  if (!target.empty() || !attribute.isAttrPresent(module))
    set(target.empty() ? "host" : target.getValue());
  std::optional<Target> found = Target::of(module);
  if (!found)
    return signalPassFailure();
  set(found->name()); // "host" must not mean another machine later.
}
