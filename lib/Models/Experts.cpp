//===- Experts.cpp - Mixtures of experts ----------------------------------===//

#include "qfuse/Models/Experts.h"

using namespace qfuse;
using mlir::Value;

// Each decoder block is checked alone, since a quantizer may rename the experts
// of only those that it quantizes.
ExpertNaming Experts::findNaming(const Submodel &submodel,
                                 const Storage &storage) const {
  using enum ExpertNaming;
  static constexpr std::pair<StringRef, ExpertNaming> kSigns[] = {
      {"switch_mlp.up_proj", Mlx},     {"experts.gate_up_proj", Fused},
      {"experts.switch_glu.", MlxGlu}, {"experts.up_proj", Stacked},
      {"experts.0.", Apart},           {"up_proj.", Beside}};
  for (auto [sign, found] : kSigns)
    if (storage.hasTensorUnder(submodel, prefix + sign.str()))
      return found;
  return storage.expectsMlxNames ? form.mlxNaming : form.usualNaming;
}

// Qwen3-VL's fused experts are stored in both ways. One of the two is not
// square.
bool Experts::areTransposed(const Decoder &decoder,
                            const Storage &storage) const {
  auto hasShape = [&](StringRef name, int64_t rows, int64_t columns) {
    const Tensor *tensor =
        storage.findTensorUnder(decoder.submodel, prefix + name.str());
    return tensor && tensor->name.ends_with(name) &&
           (form.alternates || tensor->shape == Shape{count, rows, columns});
  };
  return hasShape("experts.gate_up_proj", decoder.hidden, 2 * width) &&
         hasShape("experts.down_proj", width, decoder.hidden);
}

std::string Experts::getName(int64_t expert, size_t projection) const {
  static constexpr const char *kPatterns[] = {"{0}experts.{1}.{2}",
                                              "{0}switch_mlp.{2}[{1}]",
                                              "{0}experts.switch_glu.{2}[{1}]",
                                              "{0}experts.{2}[{1}]",
                                              "{0}{2}[{1}]",
                                              "{0}experts.{2}[{1}]"};
  StringRef name =
      (naming == ExpertNaming::Apart ? form.names
                                     : ExpertForm().names)[projection];
  if (naming == ExpertNaming::Fused && projection == 0)
    name = "gate_up_proj";
  return formatv(kPatterns[int(naming)], prefix, expert, name);
}

Experts::Experts(Decoder &decoder, std::string prefix, const Storage &storage,
                 int64_t count, int64_t width, ExpertForm form)
    : config(decoder.config), activation(decoder.activation),
      prefix(std::move(prefix)), form(std::move(form)),
      naming(findNaming(decoder.submodel, storage)), count(count),
      width(width) {
  bool isFused = naming == ExpertNaming::Fused,
       isTransposed = areTransposed(decoder, storage);
  auto declare = [&](const std::string &name, int64_t n, int64_t k) {
    decoder.submodel.linear(name, n, k, this->form.bias);
    decoder.submodel.layers.back().isTransposed = isTransposed;
  };
  for (int64_t expert : llvm::seq(count)) {
    declare(getName(expert, 0), (isFused ? 2 : 1) * width, decoder.hidden);
    if (!isFused)
      declare(getName(expert, 1), width, decoder.hidden);
    declare(getName(expert, 2), decoder.hidden, width);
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
  if (routing.factors) {
    Formula formula(graph, weights, {chosen});
    auto [m, place] = formula.getLoops<2>();
    weights = formula.give(
        formula.read(weights, {m, place}) *
        formula.extract(routing.factors, {formula.read(experts, {m, place})}));
  }
  auto project = [&](size_t projection, Value input) {
    return graph.groupedLinear(getName(0, projection), input, experts);
  };
  Value gates = project(0, x), values;
  if (naming == ExpertNaming::Fused) {
    int64_t run = form.alternates ? 1 : width;
    values = graph.columns(gates, run, run, 2 * run);
    gates = graph.columns(gates, 0, run, 2 * run);
  } else {
    values = project(1, x);
  }
  Value outputs =
      project(2, form.combine ? form.combine(graph, gates, values)
                              : graph.gate(activation(), gates, values, limit));
  return graph.row<MixOp>(x.getType(), outputs, weights);
}

// transformers saves the count under another name than some models' makers do.
int64_t qfuse::readExpertCount(Keys config) {
  return config.integer(
      chooseSynonym(config,
                    {"num_experts", "num_local_experts", "n_routed_experts"}),
      1, kMaxRepeats);
}

Step qfuse::addSoftmaxExperts(Decoder &decoder, const std::string &router,
                              bool bias, const Experts &experts,
                              std::function<bool()> readNormalizes) {
  decoder.reserve({"num_experts_per_tok"});
  return
      [=,
       score = decoder.linear(router, experts.getCount(), decoder.hidden, bias),
       readNormalizes = std::move(readNormalizes)](Graph &graph, Value x) {
        Value scores = score(graph, x);
        return experts.apply(
            graph, x,
            {.scores = graph.row<SoftmaxOp>(scores.getType(), scores),
             .normalize = !readNormalizes || readNormalizes()});
      };
}
