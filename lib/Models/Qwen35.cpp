//===- Qwen35.cpp - Qwen3.5, dense or with experts ------------------------===//
//
// Most decoder blocks mix tokens with a gated delta net; every few use gated
// attention. So does the block of the prediction head, under "mtp.".
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Experts.h"
#include "qfuse/Models/Tower.h"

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

static Step addDeltaNet(Decoder &decoder, const std::string &prefix,
                        const Storage &storage) {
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

  Projections inputs =
      addProjections(decoder, prefix + "in_proj_", {"qkv", 2 * keys + values},
                     {"z", values}, storage);
  Projections controls = addProjections(decoder, prefix + "in_proj_",
                                        {"b", heads}, {"a", heads}, storage);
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

    int64_t width = widthOf(mixed);
    Value batch = graph.input(Port::Batch);
    Value kernel = graph.array(prefix + "conv1d.weight", {width, taps});
    mixed = ConvolveOp::create(
        graph, mixed, kernel,
        graph.state(prefix + "inputs",
                    graph.getType<RecurrentType>(width * (taps - 1))),
        batch);
    mixed = graph.activate(readActivation(config), mixed);
    steps = graph.add(steps, graph.array(prefix + "dt_bias", heads));
    Value decays =
        buildDecays(graph, steps, graph.array(prefix + "A_log", heads), isGguf);
    Value q = graph.columns(mixed, 0, keys),
          k = graph.columns(mixed, keys, keys);
    // In GGUF the value heads take the key heads in turn, and not in runs.
    if (isGguf && heads != keyHeads) {
      q = tile(graph, q, heads / keyHeads);
      k = tile(graph, k, heads / keyHeads);
    }
    Value v = graph.columns(mixed, 2 * keys, values);
    Value y = DeltaRuleOp::create(
        graph, q, k, v, decays, rates,
        graph.state(prefix + "matrices",
                    graph.getType<RecurrentType>(values * keySize)),
        batch, keySize);
    return output(graph, graph.gate(Activation::Silu, gates, norm(graph, y)));
  };
}

static Step addMixture(Decoder &decoder, const std::string &prefix,
                       const Storage &storage) {
  Step routed =
      addQwenExperts(decoder, prefix, storage, /*normalizesByDefault=*/true);
  Step shared = decoder.addMlp(
      prefix + "shared_expert.",
      {decoder.config.dimension("shared_expert_intermediate_size")});
  Step gate = decoder.linear(prefix + "shared_expert_gate", 1, decoder.hidden);
  return [=](Graph &graph, Value x) {
    Value gates = gate(graph, x), always = shared(graph, x);
    always = graph.gatePieces(always, gates);
    return graph.add(routed(graph, x), always);
  };
}

/// Hugging Face stores most norms' gains less one. MLX adds the one, and as it
/// does so moves the convolution's axis of 1 to the end.
static bool hasGainsLessOne(const Storage &storage) {
  if (const Tensor *taps = storage.findTensor(".linear_attn.conv1d.weight"))
    return taps->shape.empty() || taps->shape.back() != 1;
  return !storage.findTensor("language_model.model.");
}

static std::vector<std::string> readBlockTypes(Decoder &decoder) {
  Keys &config = decoder.config;
  int64_t interval =
      config.integer("full_attention_interval", 1, kMaxRepeats, 4);
  std::vector<std::string> types = readLayerTypes(
      config, decoder.blocks, {"full_attention", "linear_attention"});
  for (int64_t index = std::ssize(types); index < decoder.blocks; ++index)
    types.emplace_back((index + 1) % interval == 0 ? "full_attention"
                                                   : "linear_attention");
  return types;
}

static void addFeedForward(Decoder &decoder, const std::string &block,
                           bool hasExperts, const Storage &storage) {
  decoder.addResidual(
      block + "mlp",
      hasExperts
          ? addMixture(decoder, block + "mlp.", storage)
          : decoder.addMlp(block + "mlp.",
                           {decoder.config.dimension("intermediate_size")}));
}

static std::array<StringRef, 2> nameNorms(const Decoder &decoder) {
  return {"input_layernorm",
          decoder.isGguf ? "post_attention_norm" : "post_attention_layernorm"};
}

/// `decoder` has the model's settings and no modules yet.
static std::vector<Submodel>
declareQwenHead(Decoder decoder, const Decoder::Attention &attention,
                bool hasExperts, bool isTied, int64_t index,
                const Storage &storage) {
  decoder.config.refuse("mtp_use_dedicated_embeddings", "it");
  Decoder::PredictionHead head{.blockPrefix = "mtp.layers.",
                               .block = index,
                               .embeddingNorm = "mtp.pre_fc_norm_embedding",
                               .stateNorm = "mtp.pre_fc_norm_hidden",
                               .projection = "mtp.fc",
                               .finalNorm = "mtp.norm"};
  if (decoder.isGguf) {
    std::string first = formatv("model.layers.{0}.", decoder.blocks);
    head = {"model.layers.",   decoder.blocks + index,
            first + "enorm",   first + "hnorm",
            first + "eh_proj", first + "shared_head.norm"};
  }
  if (!decoder.addHeadEnds(head, isTied, storage))
    return {};
  decoder.forEachBlock(
      [&](const std::string &block, int64_t) {
        decoder.addResidual(block + "self_attn",
                            decoder.addAttention(block, attention));
        addFeedForward(decoder, block, hasExperts, storage);
      },
      nameNorms(decoder));
  return {decoder.finish()};
}

static void declareText(const Storage &storage, bool hasExperts,
                        Decoder &decoder, bool isTied) {
  Keys &config = decoder.config;
  decoder.hasGainsLessOne = hasGainsLessOne(storage);
  decoder.rope = {.share = 0.25, .sections = {11, 11, 10}};
  bool bias = config.boolean("attention_bias", false);
  Decoder::Attention attention{.heads = decoder.readHeads(256),
                               .inputBias = bias,
                               .outputBias = bias,
                               .hasNorms = true};
  if (config.boolean("attn_output_gate", true))
    attention.gates = Decoder::Attention::PerValue;
  std::vector<std::string> types = readBlockTypes(decoder);
  decoder.submodel.spares.emplace_back("mtp.");
  config.refuse("mlp_only_layers", "it in this architecture");
  decoder.reserve({"intermediate_size", "linear_conv_kernel_dim",
                   "linear_num_key_heads", "linear_num_value_heads",
                   "linear_key_head_dim", "linear_value_head_dim"});

  decoder.headState = Decoder::AfterNorm;
  decoder.submodel.declareHead =
      std::bind_front(declareQwenHead, decoder, attention, hasExperts, isTied);

  decoder.addEnds(isTied);
  decoder.forEachBlock(
      [&](const std::string &block, int64_t index) {
        if (types[index] == "full_attention")
          decoder.addResidual(block + "self_attn",
                              decoder.addAttention(block, attention));
        else
          decoder.addResidual(
              block + "linear_attn",
              addDeltaNet(decoder, block + "linear_attn.", storage));
        addFeedForward(decoder, block, hasExperts, storage);
      },
      nameNorms(decoder));
}

std::vector<Submodel> qfuse::declareQwen35(Keys config,
                                           const Storage &storage) {
  bool hasExperts = StringRef(config.string("model_type")).contains("moe");
  return declareQwenMultimodal(
      config, 32768, [&](Decoder &decoder, bool isTied) {
        declareText(storage, hasExperts, decoder, isTied);
      });
}
