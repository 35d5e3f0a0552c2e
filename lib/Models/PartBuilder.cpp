//===- PartBuilder.cpp - Declaring a model's modules ----------------------===//

#include "qfuse/Models/PartBuilder.h"

#include "llvm/ADT/StringSwitch.h"

using namespace qfuse;
using mlir::Value;

Step PartBuilder::linear(const std::string &name, int64_t n, int64_t k,
                         bool bias, const std::string &alias) {
  part.linear(name, n, k, bias);
  part.layers.back().alias = alias;
  return [name, alias](Graph &graph, Value x) {
    return graph.linear(graph.findLayer({name, alias}), x);
  };
}

static mlir::FloatAttr readEpsilon(Graph &graph, Keys config,
                                   PartBuilder::Epsilon epsilon) {
  return graph.real(epsilon.key.empty()
                        ? epsilon.byDefault
                        : config.real(epsilon.key, epsilon.byDefault));
}

Step PartBuilder::rmsNorm(const std::string &name, int64_t size,
                          Epsilon epsilon, bool isLessOne) {
  part.others.push_back(name);
  return [=, config = config](Graph &graph, Value x) {
    return graph.row<RmsNormOp>(x.getType(), x,
                                graph.array(name + ".weight", size, isLessOne),
                                readEpsilon(graph, config, epsilon));
  };
}

Step PartBuilder::layerNorm(const std::string &name, int64_t size,
                            Epsilon epsilon) {
  part.others.push_back(name);
  return [=, config = config](Graph &graph, Value x) {
    Value gains = graph.array(name + ".weight", size);
    return graph.row<LayerNormOp>(x.getType(), x, gains,
                                  graph.array(name + ".bias", size),
                                  readEpsilon(graph, config, epsilon));
  };
}

Combiner qfuse::readActivation(Keys config, StringRef byDefault) {
  SmallVector<StringRef> names = {
      "silu", "swish", "gelu", "gelu_pytorch_tanh", "gelu_new", "relu"};
  std::iter_swap(names.begin(), llvm::find(names, byDefault));
  return llvm::StringSwitch<Combiner>(
             config.refuseOtherThan("hidden_act", names))
      .Case("relu", Combiner::Relu)
      .Case("gelu", Combiner::GeluErf)
      .StartsWith("gelu", Combiner::Gelu)
      .Default(Combiner::Silu);
}
