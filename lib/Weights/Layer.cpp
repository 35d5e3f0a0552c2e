//===- Layer.cpp - A resolved parameter as plain values -------------------===//

#include "qfuse/Weights/Layer.h"

#include "llvm/ADT/MapVector.h"

#include <map>

using namespace qfuse;

Layer Layer::of(ParamOp param) {
  return {param.getNames(), param.getType().getDimSize(0),
          getLayout(param.getType()), param};
}

Expected<KernelOp> Layer::getKernel() const {
  ParamOp op = param;
  if (auto kernel =
          op->getParentOfType<mlir::ModuleOp>().lookupSymbol<KernelOp>(
              op.getKernel().value_or("")))
    return kernel;
  return fail("'{0}' has no kernel", names.str());
}

Expected<std::vector<ProgramOp>> Layer::getPrograms() const {
  ParamOp op = param;
  auto module = op->getParentOfType<mlir::ModuleOp>();
  std::vector<ProgramOp> programs;
  if (mlir::ArrayAttr entries = op.getEntriesAttr())
    for (auto entry : entries.getAsRange<mlir::FlatSymbolRefAttr>())
      programs.push_back(module.lookupSymbol<ProgramOp>(entry));
  auto isOwn = [&](ProgramOp program) {
    return program && program.getKernel() == op.getKernel() &&
           (program.getJob() == Job::Multiply) == (program == programs.back());
  };
  if (programs.size() != 1U + scheme().sides.preparesInput() ||
      !llvm::all_of(programs, isOwn) ||
      programs.back().getFirstKernel() !=
          programs.front().getFirstKernel() + std::ssize(programs) - 1)
    return fail("'{0}' needs its kernel's programs, one after the other",
                names.str());
  return programs;
}

Layer Layer::sample(int64_t channels) const {
  Layer result = *this;
  result.names = NameTemplate::single(names[0]);
  result.n =
      std::min(n, roundUp(channels, kPanelChannels) + n % kPanelChannels);
  return result;
}

llvm::StringMap<Member> qfuse::indexMembers(ArrayRef<Layer> layers) {
  llvm::StringMap<Member> members;
  for (const Layer &layer : layers)
    for (size_t index = 0; index < layer.names.size(); ++index)
      members[layer.names[index]] = {&layer, index};
  return members;
}

std::vector<Layer> qfuse::listLayers(mlir::ModuleOp module) {
  std::vector<Layer> layers;
  for (ParamOp param : module.getOps<ParamOp>())
    layers.push_back(Layer::of(param));
  return layers;
}

std::vector<Array> qfuse::listArrays(mlir::ModuleOp module) {
  std::vector<Array> arrays;
  for (ArrayOp array : module.getOps<ArrayOp>())
    arrays.push_back({array.getSymName().str(), int64_t(array.getSize()),
                      array.getLessOne(), array.getValuesAttr()});
  return arrays;
}

bool StoredModule::isDense() const {
  return llvm::all_of(
      members, [](Member member) { return member.layer->scheme().isDense(); });
}

std::vector<StoredModule> qfuse::groupByModule(ArrayRef<Layer> layers) {
  std::map<std::string, SmallVector<Member, 1>> byName;
  for (const Layer &layer : layers)
    for (size_t index = 0; index < layer.names.size(); ++index)
      byName[withoutMemberIndex(layer.names[index]).str()].push_back(
          {&layer, index});
  std::vector<StoredModule> modules;
  for (auto &[name, members] : byName) {
    llvm::sort(members, [](Member a, Member b) {
      return naturalLess(a.name(), b.name());
    });
    modules.push_back({name, std::move(members)});
  }
  return modules;
}

std::vector<Layer> qfuse::chooseOnePerKernel(ArrayRef<Layer> layers) {
  auto rank = [](const Layer &layer) {
    return std::tuple(layer.n > kPanelChannels,
                      layer.n % layer.layout.strip != 0,
                      layer.n % kPanelChannels != 0);
  };
  llvm::MapVector<mlir::Attribute, Layer> chosen;
  for (Layer layer : layers) {
    auto [entry, isNew] =
        chosen.try_emplace(layer.param.getKernelAttr(), layer);
    if (!isNew && rank(layer) > rank(entry->second))
      entry->second = layer;
  }
  auto values = llvm::make_second_range(chosen);
  return {values.begin(), values.end()};
}
