//===- SubmodelBuilder.cpp - Declaring a model's modules ------------------===//

#include "qfuse/Models/SubmodelBuilder.h"

#include "llvm/ADT/StringSwitch.h"

using namespace qfuse;
using mlir::Value;

Step qfuse::chain(ArrayRef<Step> steps) {
  return [steps = steps.vec()](Graph &graph, Value x) {
    for (const Step &step : steps)
      x = step(graph, x);
    return x;
  };
}

Step qfuse::residual(Step step) {
  return [step = std::move(step)](Graph &graph, Value x) {
    return graph.add(step(graph, x), x);
  };
}

SubmodelBuilder::SubmodelBuilder(Keys keys, Submodel start)
    : config(std::move(keys)), submodel(std::move(start)),
      isGguf(config.refuseOtherThan(kLayoutKey, {"transformers", "gguf"}) ==
             "gguf") {
  if (isGguf)
    submodel.spellings = {{.rename = renameForGguf}};
}

Step SubmodelBuilder::linear(const std::string &name, int64_t n, int64_t k,
                             bool bias, const std::string &alias) {
  submodel.linear(name, n, k, bias);
  submodel.layers.back().alias = alias;
  return [name, alias](Graph &graph, Value x) {
    return graph.linear(graph.findLayer({name, alias}), x);
  };
}

Step SubmodelBuilder::rmsNorm(const std::string &name, int64_t size,
                              Epsilon epsilon, bool isLessOne) {
  submodel.others.push_back(name);
  return [=, config = config](Graph &graph, Value x) {
    return graph.row<RmsNormOp>(x.getType(), x,
                                graph.array(name + ".weight", size, isLessOne),
                                graph.real(epsilon.read(config)));
  };
}

Step SubmodelBuilder::layerNorm(const std::string &name, int64_t size,
                                Epsilon epsilon) {
  submodel.others.push_back(name);
  return [=, config = config](Graph &graph, Value x) {
    Value gains = graph.array(name + ".weight", size);
    return graph.row<LayerNormOp>(x.getType(), x, gains,
                                  graph.array(name + ".bias", size),
                                  graph.real(epsilon.read(config)));
  };
}

Activation qfuse::readActivation(Keys config, StringRef byDefault,
                                 StringRef key) {
  SmallVector<StringRef> names = {
      "silu", "swish", "gelu", "gelu_pytorch_tanh", "gelu_new", "relu"};
  std::iter_swap(names.begin(), llvm::find(names, byDefault));
  return llvm::StringSwitch<Activation>(config.refuseOtherThan(key, names))
      .Case("relu", Activation::Relu)
      .Case("gelu", Activation::GeluErf)
      .StartsWith("gelu", Activation::Gelu)
      .Default(Activation::Silu);
}
