//===- Target.cpp - Finding a target by name ------------------------------===//

#include "qfuse/Target/Target.h"

#include "qfuse/ABI/Cpu.h"
#include "qfuse/Target/GPU/Gpu.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/TargetParser/Host.h"
using namespace mlir;
using namespace qfuse;

ArrayRef<const CpuFamily *> qfuse::getCpuFamilies() {
  static const std::array kFamilies = {&getX86Family(), &getAArch64Family(),
                                       &getWasmFamily()};
  return kFamilies;
}

bool CpuFamily::isHost() const {
  return arch == llvm::Triple(llvm::sys::getProcessTriple()).getArch();
}

SmallVector<StringRef> qfuse::getInstructionSetNames() {
  SmallVector<StringRef> names;
  for (const CpuFamily *family : getCpuFamilies())
    for (const InstructionSet &isa : family->allSets())
      names.push_back(isa.name);
  for (const GpuArchitecture &gpu : getGpuArchitectures())
    names.push_back(gpu.name);
  return names;
}

bool InstructionSet::runsOnHost() const {
  auto isOursAndHost = [this](const CpuFamily *family) {
    return family->isHost() &&
           llvm::any_of(family->allSets(), [this](const InstructionSet &isa) {
             return &isa == this;
           });
  };
  return llvm::any_of(getCpuFamilies(), isOursAndHost) &&
         runtime::enableCpuFeatures(requiredFeatures);
}

/// The best target that this CPU runs. An extension is taken only if the CPU's
/// description names it, since it does not pay on every CPU that has it.
static Target findHostTarget(const CpuFamily &family) {
  const CpuModel *model = findHostModel();
  for (const InstructionSet &isa : family.extensions)
    if (model && model->instructionSet == isa.name && isa.runsOnHost())
      return {&family, isa};
  return {&family, *llvm::find_if(family.instructionSets,
                                  std::mem_fn(&InstructionSet::runsOnHost))};
}

Expected<Target> Target::parse(StringRef name) {
  SmallVector<StringRef> known = {"host"};
  for (const CpuFamily *family : getCpuFamilies()) {
    if (name == family->name)
      return Target{family, family->instructionSets};
    if (name == "host" && family->isHost())
      return findHostTarget(*family);
    known.push_back(family->name);
    for (const InstructionSet &isa : family->allSets()) {
      if (name == isa.name)
        return Target{family, isa};
      known.push_back(isa.name);
    }
  }
  for (const GpuArchitecture &gpu : getGpuArchitectures()) {
    if (name == gpu.name)
      return Target{
          *llvm::find_if(getCpuFamilies(), std::mem_fn(&CpuFamily::isHost)),
          {},
          &gpu};
    known.push_back(gpu.name);
  }
  return fail("no back end for the target '{0}'\nnote: the targets are {1}",
              name, llvm::join(known, ", "));
}

StringRef Target::name() const {
  if (gpu)
    return gpu->name;
  return variants.size() == 1 ? variants.front().name : family->name;
}

int64_t Target::stripChannels() const {
  return gpu ? kMmaChannels : family->stripChannels;
}

Expected<const CpuModel *> qfuse::findCpuModel(StringRef name) {
  llvm::SetVector<StringRef> known;
  for (const CpuFamily *family : getCpuFamilies()) {
    for (const CpuModel &model : family->models) {
      if (model.name == name)
        return &model;
      known.insert(model.name);
    }
  }
  return fail(
      "no description of the CPU '{0}'\nnote: the CPUs are generic, {1}", name,
      llvm::join(known, ", "));
}

const CpuModel *qfuse::findHostModel() {
  return llvm::expectedToOptional(findCpuModel(llvm::sys::getHostCPUName()))
      .value_or(nullptr);
}

std::optional<Target> Target::find(ModuleOp module) {
  StringAttr name = getDialect(module).getTargetAttrHelper().getAttr(module);
  return name ? llvm::expectedToOptional(parse(name)) : std::nullopt;
}

bool Target::isGpu(ModuleOp module) {
  std::optional<Target> target = find(module);
  return target && target->gpu;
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
  if (target->gpu) {
    emitError(function->getLoc(), "'qfuse.isa' must be a CPU's");
    return std::nullopt;
  }
  return of(function->getParentOfType<ModuleOp>(), *target->family,
            target->variants.front());
}

CodeTarget CodeTarget::of(ModuleOp module, const CpuFamily &family,
                          const InstructionSet &shape) {
  return {&shape, qfuse::isEmulated(module, shape.name)
                      ? &family.instructionSets.back()
                      : &shape};
}

void qfuse::setEmulated(ModuleOp module, ArrayRef<StringRef> names) {
  getDialect(module).getEmulatedAttrHelper().setAttr(
      module, Builder(module).getStrArrayAttr(names));
}

bool qfuse::isEmulated(ModuleOp module, StringRef name) {
  ArrayAttr emulated =
      getDialect(module).getEmulatedAttrHelper().getAttr(module);
  return emulated && llvm::is_contained(
                         emulated, StringAttr::get(module.getContext(), name));
}
