//===- Layer.cpp - A resolved parameter as plain values -------------------===//

#include "qfuse/Driver/Layer.h"

#include "llvm/ADT/MapVector.h"

using namespace qfuse;

/// No tile or panel is wider.
static constexpr int64_t kPanelChannels = 64;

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
