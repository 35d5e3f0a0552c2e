//===- Experts.cpp - Mixtures of experts ----------------------------------===//

#include "qfuse/Models/Experts.h"

using namespace qfuse;
using mlir::Value;

// Each decoder block is checked alone, since a quantizer may rename the experts
// of only those that it quantizes.
Experts::Naming Experts::findNaming(const Submodel &submodel,
                                    const Storage &storage) const {
  if (storage.expectsMlxNames ||
      storage.hasTensorUnder(submodel, prefix + "switch_mlp.up_proj"))
    return Mlx;
  if (storage.hasTensorUnder(submodel, prefix + "experts.gate_up_proj"))
    return Fused;
  return storage.hasTensorUnder(submodel, prefix + "up_proj.") ? Beside : Apart;
}

std::string Experts::getName(int64_t expert, StringRef projection) const {
  static constexpr const char *kPatterns[] = {
      "{0}experts.{1}.{2}", "{0}switch_mlp.{2}[{1}]", "{0}{2}[{1}]",
      "{0}experts.{2}[{1}]"};
  return formatv(kPatterns[naming], prefix, expert, projection);
}

Experts::Experts(Decoder &decoder, std::string prefix, const Storage &storage,
                 int64_t count, int64_t width)
    : config(decoder.config), prefix(std::move(prefix)),
      naming(findNaming(decoder.submodel, storage)), count(count),
      width(width) {
  Submodel &submodel = decoder.submodel;
  for (int64_t expert : llvm::seq(count)) {
    if (naming == Fused) {
      submodel.linear(getName(expert, "gate_up_proj"), 2 * width,
                      decoder.hidden);
    } else {
      submodel.linear(getName(expert, "gate_proj"), width, decoder.hidden);
      submodel.linear(getName(expert, "up_proj"), width, decoder.hidden);
    }
    submodel.linear(getName(expert, "down_proj"), decoder.hidden, width);
  }
}

Value Experts::apply(Graph &graph, Value x, const Routing &routing,
                     double limit) const {
  int64_t chosen = Keys(config).integer(routing.countKey, 1, count);
  Value experts =
      graph.row<TopKOp>(graph.rowsOf(chosen, graph.getI32Type()),
                        routing.ranks ? routing.ranks : routing.scores);
  Value weights =
      graph.row<PickOp>(graph.rowsOf(chosen), routing.scores, experts,
                        routing.normalize ? graph.getUnitAttr() : nullptr,
                        graph.real(routing.scale));
  auto project = [&](StringRef projection, Value input) {
    return graph.groupedLinear(getName(0, projection), input, experts);
  };
  Value both = naming == Fused ? project("gate_up_proj", x) : nullptr;
  Value gates =
      both ? graph.columns(both, 0, width, 2 * width) : project("gate_proj", x);
  Value values = both ? graph.columns(both, width, width, 2 * width)
                      : project("up_proj", x);
  Value outputs = project(
      "down_proj", graph.gate(readActivation(config), gates, values, limit));
  return graph.row<MixOp>(x.getType(), outputs, weights);
}

Step qfuse::addQwenExperts(Decoder &decoder, const std::string &prefix,
                           const Storage &storage, bool normalizesByDefault) {
  Keys config = decoder.config;
  // transformers saves the count under another name than Qwen does.
  int64_t count = config.integer(
      chooseSynonym(config, {"num_experts", "num_local_experts"}), 1,
      kMaxRepeats);
  Step router = decoder.linear(prefix + "gate", count, decoder.hidden);
  Experts experts(decoder, prefix, storage, count,
                  config.dimension("moe_intermediate_size"));
  decoder.reserve({"num_experts_per_tok", "norm_topk_prob"});
  return [=](Graph &graph, Value x) mutable {
    return experts.apply(
        graph, x,
        {.scores = graph.row<SoftmaxOp>(graph.rowsOf(count), router(graph, x)),
         .countKey = "num_experts_per_tok",
         .normalize = config.boolean("norm_topk_prob", normalizesByDefault)});
  };
}
