//===- Target.cpp - Finding a target by name ------------------------------===//

#include "qfuse/Target/Target.h"

#include "qfuse/Runtime/Cpu.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"

using namespace mlir;
using namespace qfuse;

static SmallVector<const CpuFamily *> getFamilies() {
  return {&getX86Family()};
}

static const CpuFamily *findHostFamily() {
  llvm::Triple host(llvm::sys::getProcessTriple());
  for (const CpuFamily *family : getFamilies())
    if (llvm::Triple(family->triple).getArch() == host.getArch())
      return family;
  return nullptr;
}

SmallVector<StringRef> qfuse::getInstructionSetNames() {
  SmallVector<StringRef> names;
  for (const CpuFamily *family : getFamilies())
    for (const InstructionSet &isa : family->instructionSets)
      names.push_back(isa.name);
  return names;
}

bool InstructionSet::runsOnHost() const {
  const CpuFamily *family = findHostFamily();
  return family &&
         llvm::is_contained(llvm::make_pointer_range(family->instructionSets),
                            this) &&
         (requiredFeatures & ~runtime::detectCpuFeatures()) == 0;
}

Expected<Target> Target::parse(StringRef name) {
  SmallVector<StringRef> known = {"host"};
  for (const CpuFamily *family : getFamilies()) {
    if (name == family->name)
      return Target{family, family->instructionSets};
    known.push_back(family->name);
    for (const InstructionSet &isa : family->instructionSets) {
      if (name == isa.name || (name == "host" && isa.runsOnHost()))
        return Target{family, isa};
      known.push_back(isa.name);
    }
  }
  return fail("no back end for the target '{0}'\nnote: the targets are {1}",
              name, llvm::join(known, ", "));
}

static std::optional<Target> parseAttribute(Operation *op, StringAttr name,
                                            StringRef whenAbsent) {
  Expected<Target> target =
      name ? Target::parse(name.getValue()) : fail("{0}", whenAbsent);
  if (target)
    return *target;
  emitError(op->getLoc(), toString(target.takeError()));
  return std::nullopt;
}

std::optional<Target> Target::of(ModuleOp module) {
  return parseAttribute(
      module, getDialect(module).getTargetAttrHelper().getAttr(module),
      "the module has no 'qfuse.target'; --qfuse-set-target gives it one");
}

std::optional<CodeTarget> CodeTarget::of(Operation *function) {
  QFuseDialect &dialect = getDialect(function);
  StringAttr name = dialect.getIsaAttrHelper().getAttr(function);
  std::optional<Target> target =
      parseAttribute(function, name, "the function has no 'qfuse.isa'");
  if (!target)
    return std::nullopt;
  ArrayAttr emulated = dialect.getEmulatedAttrHelper().getAttr(
      function->getParentOfType<ModuleOp>());
  const InstructionSet *shape = &target->variants.front();
  if (emulated && llvm::is_contained(emulated, name))
    return CodeTarget{shape, &target->family->instructionSets.back()};
  return CodeTarget{shape, shape};
}
