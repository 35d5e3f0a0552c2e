//===- Layer.cpp - A resolved parameter as plain values -------------------===//

#include "qfuse/Driver/Layer.h"

#include "llvm/ADT/MapVector.h"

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

Expected<std::vector<LaunchOp>> Layer::getLaunches() const {
  ParamOp op = param;
  auto module = op->getParentOfType<mlir::ModuleOp>();
  std::vector<LaunchOp> launches;
  if (mlir::ArrayAttr entries = op.getEntriesAttr())
    for (auto entry : entries.getAsRange<mlir::FlatSymbolRefAttr>())
      launches.push_back(module.lookupSymbol<LaunchOp>(entry));
  auto isOwn = [&](LaunchOp launch) {
    return launch && launch.getKernel() == op.getKernel();
  };
  if (launches.empty() || !llvm::all_of(launches, isOwn) ||
      launches.back().getMaxRows())
    return fail(
        "'{0}' needs launches of its kernel, the last for any row count",
        names.str());
  return launches;
}

Layer Layer::sample(int64_t channels) const {
  Layer result = *this;
  result.names = NameTemplate::single(names[0]);
  result.n =
      std::min(n, roundUp(channels, kPanelChannels) + n % kPanelChannels);
  return result;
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
