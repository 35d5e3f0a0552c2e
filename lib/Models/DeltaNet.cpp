//===- DeltaNet.cpp - Qwen's gated delta net ------------------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;
using mlir::Value;

/// How much of a head's state outlasts a token. A share under e^-60 is 0, so
/// that the state's floats stay normal. GGUF stores each rate negated, and
/// others its logarithm.
static Value buildDecays(Graph &graph, Value steps, Value rates, bool isGguf) {
  return graph.map({steps, rates}, [&](ArrayRef<Scalar> x) {
    Scalar softplus = max(x[0], 0) + log(exp(-abs(x[0])) + 1);
    Scalar time = (isGguf ? -x[1] : exp(min(x[1], 60))) * softplus;
    return select(60 < time, 0, exp(-time));
  });
}

/// All of a row, so many times over.
static Value tile(Graph &graph, Value x, int64_t count) {
  Formula formula(graph, x, {count, widthOf(x)});
  auto [m, copy, column] = formula.getLoops<3>();
  return formula.give(formula.read(x, {m, column}));
}

using Projections = std::function<std::pair<Value, Value>(Graph &, Value)>;

/// Two layers of one input. Newer GGUF files have one for both, whose name ends
/// in both of theirs.
static Projections addProjections(Decoder &decoder, const std::string &prefix,
                                  const std::pair<std::string, int64_t> &first,
                                  const std::pair<std::string, int64_t> &second,
                                  const Storage &storage) {
  std::string both = prefix + first.first + second.first;
  if (decoder.isGguf && storage.hasTensorUnder(decoder.submodel, both))
    return [=, step = decoder.linear(both, first.second + second.second,
                                     decoder.hidden)](Graph &graph, Value x) {
      Value all = step(graph, x), start = graph.columns(all, 0, first.second);
      return std::pair(start, graph.columns(all, first.second, second.second));
    };
  Step one = decoder.linear(prefix + first.first, first.second, decoder.hidden);
  Step other =
      decoder.linear(prefix + second.first, second.second, decoder.hidden);
  return [=](Graph &graph, Value x) {
    Value start = one(graph, x);
    return std::pair(start, other(graph, x));
  };
}

/// Qwen3-Next's one layer for both, whose rows are sorted by head of keys. Each
/// head has runs of these `sizes`, and all but the last are the first result's.
static Projections addSortedProjections(Decoder &decoder,
                                        const std::string &name, int64_t heads,
                                        const SmallVector<int64_t> &sizes) {
  int64_t period = llvm::sum_of(sizes);
  return [=, step = decoder.linear(name, heads * period, decoder.hidden)](
             Graph &graph, Value x) {
    Value all = step(graph, x), start;
    int64_t first = 0;
    for (int64_t size : ArrayRef(sizes).drop_back()) {
      Value run =
          graph.columns(all, std::exchange(first, first + size), size, period);
      start = start ? graph.join(start, run) : run;
    }
    return std::pair(start, graph.columns(all, first, sizes.back(), period));
  };
}

Step qfuse::addDeltaNet(Decoder &decoder, const std::string &prefix,
                        const Storage &storage, bool isSorted) {
  Keys config = decoder.config;
  int64_t heads = config.integer("linear_num_value_heads", 1, kMaxRepeats);
  int64_t keyHeads = config.integer("linear_num_key_heads", 1, kMaxRepeats);
  if (heads % keyHeads != 0)
    config.reject("linear_num_key_heads",
                  "must divide 'linear_num_value_heads'");
  int64_t valueSize = config.dimension("linear_value_head_dim"),
          values = heads * valueSize;
  int64_t keySize = config.dimension("linear_key_head_dim"),
          keys = keyHeads * keySize;

  // llama.cpp's converter gives sorted rows names of their own, and mostly
  // unsorts the first layer.
  std::string sorted = prefix + (decoder.isGguf ? "sorted_" : "in_proj_");
  int64_t share = heads / keyHeads;
  Projections inputs =
      isSorted && (!decoder.isGguf ||
                   storage.hasTensorUnder(decoder.submodel, sorted + "qkvz"))
          ? addSortedProjections(
                decoder, sorted + "qkvz", keyHeads,
                {keySize, keySize, share * valueSize, share * valueSize})
          : addProjections(decoder, prefix + "in_proj_",
                           {"qkv", 2 * keys + values}, {"z", values}, storage);
  Projections controls =
      isSorted ? addSortedProjections(decoder, sorted + "ba", keyHeads,
                                      {share, share})
               : addProjections(decoder, prefix + "in_proj_", {"b", heads},
                                {"a", heads}, storage);
  Step output = decoder.linear(prefix + "out_proj", decoder.hidden, values);
  Step norm = decoder.rmsNorm(prefix + "norm", valueSize, decoder.epsilon);
  decoder.submodel.other(prefix, {"conv1d"});
  decoder.reserve({"output_gate_type"});

  return [=, isGguf = decoder.isGguf](Graph &graph, Value x) mutable {
    config.refuseOtherThan("output_gate_type", {"swish", "silu"});
    int64_t taps = config.integer("linear_conv_kernel_dim", 1, kMaxTaps, 4);
    x = graph.row<MaskOp>(x.getType(), x, graph.input(Port::Unmasked));
    auto [mixed, gates] = inputs(graph, x);
    auto [rates, steps] = controls(graph, x);
    rates = graph.activate(Activation::Sigmoid, rates);

    mixed = graph.convolve(mixed, prefix + "conv1d.weight", taps);
    mixed = graph.activate(readActivation(config), mixed);
    steps = graph.add(steps, graph.array(prefix + "dt_bias", heads));
    Value decays =
        buildDecays(graph, steps, graph.array(prefix + "A_log", heads), isGguf);
    Value q = graph.columns(mixed, 0, keys),
          k = graph.columns(mixed, keys, keys);
    // In Qwen3.5's GGUF the value heads take the key heads in turn, and not in
    // runs.
    if (isGguf && !isSorted && heads != keyHeads) {
      q = tile(graph, q, heads / keyHeads);
      k = tile(graph, k, heads / keyHeads);
    }
    Value v = graph.columns(mixed, 2 * keys, values);
    Value y = DeltaRuleOp::create(
        graph, q, k, v, decays, rates,
        graph.state(prefix + "matrices",
                    graph.getType<RecurrentType>(values * keySize)),
        graph.input(Port::Batch), keySize);
    return output(graph, graph.gate(Activation::Silu, gates, norm(graph, y)));
  };
}
