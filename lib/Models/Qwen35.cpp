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
/// that the state's floats stay normal.
static Value buildDecays(Graph &graph, Value steps, Value logRates) {
  return graph.map({steps, logRates}, [](ArrayRef<Scalar> x) {
    Scalar softplus = max(x[0], 0) + log(exp(-abs(x[0])) + 1);
    Scalar time = exp(min(x[1], 60)) * softplus;
    return select(60 < time, 0, exp(-time));
  });
}

static Step addDeltaNet(Decoder &decoder, const std::string &prefix) {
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

  Step qkv =
      decoder.linear(prefix + "in_proj_qkv", 2 * keys + values, decoder.hidden);
  Step z = decoder.linear(prefix + "in_proj_z", values, decoder.hidden);
  Step a = decoder.linear(prefix + "in_proj_a", heads, decoder.hidden);
  Step b = decoder.linear(prefix + "in_proj_b", heads, decoder.hidden);
  Step output = decoder.linear(prefix + "out_proj", decoder.hidden, values);
  Step norm = decoder.rmsNorm(prefix + "norm", valueSize, decoder.epsilon);
  decoder.submodel.other(prefix, {"conv1d"});
  decoder.reserve({"output_gate_type"});

  return [=](Graph &graph, Value x) mutable {
    config.refuseOtherThan("output_gate_type", {"swish", "silu"});
    int64_t taps = config.integer("linear_conv_kernel_dim", 1, kMaxTaps, 4);
    x = graph.row<MaskOp>(x.getType(), x, graph.input(Port::Unmasked));
    Value mixed = qkv(graph, x), gates = z(graph, x), steps = a(graph, x);
    Value rates = graph.activate(Activation::Sigmoid, b(graph, x));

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
        buildDecays(graph, steps, graph.array(prefix + "A_log", heads));
    Value q = graph.columns(mixed, 0, keys),
          k = graph.columns(mixed, keys, keys);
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

/// `decoder` has the model's settings and no modules yet.
static std::vector<Submodel>
declareQwenHead(Decoder decoder, const Decoder::Attention &attention,
                bool hasExperts, bool isTied, int64_t index,
                const Storage &storage) {
  decoder.config.refuse("mtp_use_dedicated_embeddings", "it");
  if (!decoder.addHeadEnds({.blockPrefix = "mtp.layers.",
                            .block = index,
                            .embeddingNorm = "mtp.pre_fc_norm_embedding",
                            .stateNorm = "mtp.pre_fc_norm_hidden",
                            .projection = "mtp.fc",
                            .finalNorm = "mtp.norm"},
                           isTied, storage))
    return {};
  decoder.forEachBlock([&](const std::string &block, int64_t) {
    decoder.addResidual(block + "self_attn",
                        decoder.addAttention(block, attention));
    addFeedForward(decoder, block, hasExperts, storage);
  });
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
  decoder.submodel.spares = {"mtp."};
  config.refuse("mlp_only_layers", "it in this architecture");
  decoder.reserve({"intermediate_size", "linear_conv_kernel_dim",
                   "linear_num_key_heads", "linear_num_value_heads",
                   "linear_key_head_dim", "linear_value_head_dim"});

  decoder.headState = Decoder::AfterNorm;
  decoder.submodel.declareHead =
      std::bind_front(declareQwenHead, decoder, attention, hasExperts, isTied);

  decoder.addEnds(isTied);
  decoder.forEachBlock([&](const std::string &block, int64_t index) {
    if (types[index] == "full_attention")
      decoder.addResidual(block + "self_attn",
                          decoder.addAttention(block, attention));
    else
      decoder.addResidual(block + "linear_attn",
                          addDeltaNet(decoder, block + "linear_attn."));
    addFeedForward(decoder, block, hasExperts, storage);
  });
}

std::vector<Submodel> qfuse::declareQwen35(Keys config,
                                           const Storage &storage) {
  bool hasExperts = StringRef(config.string("model_type")).contains("moe");
  return declareQwenMultimodal(
      config, 32768, [&](Decoder &decoder, bool isTied) {
        declareText(storage, hasExperts, decoder, isTied);
      });
}
