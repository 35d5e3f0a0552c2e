//===- SetTarget.cpp - Say what to generate code for ----------------------===//

#include "qfuse/Transforms/Passes.h"

#include "qfuse/Target/Platform.h"

namespace qfuse {
#define GEN_PASS_DEF_SETTARGETPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// This CPU says nothing about one that runs another system.
static Expected<StringRef> chooseDefault(ModuleOp module) {
  QFuseDialect &dialect = getDialect(module);
  if (StringAttr own = dialect.getTargetAttrHelper().getAttr(module))
    return own.getValue();
  StringAttr triple = dialect.getTripleAttrHelper().getAttr(module);
  if (!triple)
    return "host";
  QFUSE_ASSIGN(const Platform *platform, Platform::parse(triple));
  return platform->isHost() ? "host" : platform->getFamily().name;
}

static Error setTarget(ModuleOp module, StringRef name, StringRef cpu) {
  const CpuModel *model = nullptr;
  if (!cpu.empty() && cpu != "generic") {
    QFUSE_ASSIGN(model, findCpuModel(cpu));
  }
  if (name.empty()) {
    QFUSE_ASSIGN(name, model ? model->instructionSet : chooseDefault(module));
  }
  QFUSE_ASSIGN(Target target, Target::parse(name));
  if (model &&
      (target.gpu ||
       cantFail(Target::parse(model->instructionSet)).family != target.family))
    return fail("the CPU {0} does not run {1}", cpu, target.name());
  if (cpu.empty() && name == "host")
    model = findHostModel();
  if (model)
    getDialect(module).getCpuAttrHelper().setAttr(
        module, StringAttr::get(module.getContext(), model->name));
  else if (!cpu.empty())
    getDialect(module).getCpuAttrHelper().removeAttr(module);
  // "host" must not mean another machine later.
  getDialect(module).getTargetAttrHelper().setAttr(
      module, StringAttr::get(module.getContext(), target.name()));
  return Platform::of(module, target).takeError();
}

namespace {
struct SetTarget : qfuse::impl::SetTargetPassBase<SetTarget> {
  using Base::Base;
  void runOnOperation() override {
    if (Error error = setTarget(getOperation(), target, cpu)) {
      emitError(getOperation().getLoc(), toString(std::move(error)));
      signalPassFailure();
    }
  }
};
} // namespace
