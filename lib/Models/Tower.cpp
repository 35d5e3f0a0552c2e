//===- Tower.cpp - What vision transformers share -------------------------===//

#include "qfuse/Models/Tower.h"

using namespace qfuse;
using mlir::Value;

Tower::Tower(Keys keys, SmallVector<Spelling> spellings)
    : SubmodelBuilder{std::move(keys), {"vision tower", std::move(spellings)}},
      hidden(config.dimension("hidden_size")) {
  submodel.forward.isTower = true;
}

Step Tower::addPatches(const std::string &name, int64_t size,
                       std::optional<int64_t> frames, bool bias) {
  patchSize = size;
  std::vector<std::string> names = {name};
  // GGUF has a convolution for each of its two frames, which an image fills
  // alike.
  if (isGguf && std::exchange(frames, std::nullopt))
    names.push_back(name + "_1");
  llvm::append_range(submodel.others, names);
  for (const std::string &own : names)
    submodel.forward.patches.push_back(
        {.name = own, .bias = bias && own == name});
  Shape &shape = submodel.forward.patchesShape = {hidden, 3, size, size};
  if (frames)
    shape.insert(&shape[2], *frames);
  return [names, size, frames = frames.value_or(1)](Graph &graph,
                                                    Value pixels) {
    Value patches = graph.row<PatchesOp>(graph.rowsOf(3 * frames * size * size),
                                         graph.input(Port::Coordinates), pixels,
                                         size, frames);
    Value sum = graph.linear(graph.findLayer(names.front()), patches);
    for (const std::string &next : llvm::drop_begin(names))
      sum = graph.add(graph.linear(graph.findLayer(next), patches), sum);
    return sum;
  };
}

Step Tower::addAttention(const std::string &prefix,
                         const Attention &attention) {
  std::vector<Step> inputs;
  if (attention.isSplit)
    for (StringRef name : ArrayRef(attention.names).drop_back())
      inputs.push_back(
          linear(prefix + name.str(), hidden, hidden, attention.inputBias));
  else
    inputs = {linear(prefix + "qkv", 3 * hidden, hidden, attention.inputBias)};
  Step output = linear(prefix + attention.names.back().str(), hidden, hidden,
                       /*bias=*/true);
  return [inputs, output, attention, hidden = hidden,
          config = config](Graph &graph, Value x) mutable {
    int64_t heads = config.integer(attention.headsKey, 1, kMaxRepeats, 16),
            size = hidden / heads;
    if (hidden % heads != 0 || (attention.buildRotation && size % 4 != 0))
      config.reject(attention.headsKey,
                    attention.buildRotation
                        ? "must cut 'hidden_size' into multiples of 4"
                        : "must divide 'hidden_size'");
    Value all = attention.isSplit ? nullptr : inputs.front()(graph, x);
    auto take = [&](int64_t third, const Step &norm, bool turns) {
      Value rows = all ? graph.columns(all, third * hidden, hidden)
                       : inputs[third](graph, x);
      if (norm)
        rows = norm(graph, rows);
      return turns ? graph.rotate(rows, attention.buildRotation(graph, size),
                                  size)
                   : rows;
    };
    Value queries = take(0, attention.queryNorm, bool(attention.buildRotation));
    Value keys = take(1, attention.keyNorm, bool(attention.buildRotation));
    return output(graph, graph.attend(queries, keys, take(2, {}, false), size));
  };
}

Step Tower::addMlp(std::array<std::string, 2> names, int64_t input,
                   int64_t width, int64_t output,
                   const std::function<Activation()> &readKind) {
  Step first = linear(names[0], width, input, /*bias=*/true);
  Step second = linear(names[1], output, width, /*bias=*/true);
  return [=](Graph &graph, Value x) {
    return second(graph, graph.activate(readKind(), first(graph, x)));
  };
}

Step Tower::makeBlock(const std::string &prefix, Step attention, Step mlp) {
  return [prefix, both = chain({residual(std::move(attention)),
                                residual(std::move(mlp))})](Graph &graph,
                                                            Value x) {
    return graph.call(prefix + "forward", x,
                      [&](Value input) { return both(graph, input); });
  };
}

Submodel Tower::finish(int64_t merge, int64_t imageSize, Step encode) {
  submodel.forward.build =
      [=, encode = std::move(encode), config = config, patchSize = patchSize](
          Graph &graph, const ForwardPass::Setting &setting) mutable {
        config.oneOf("num_channels", {3}, 3);
        graph.start("tower");
        Value x = encode(graph, graph.input(Port::Pixels));
        graph.finish(
            x, Port::Embeddings,
            graph.getAttr<TowerAttr>(patchSize, merge, widthOf(x), imageSize,
                                     /*classToken=*/false, /*deepstack=*/0));
        checkUnreadKeys(config, setting.source, setting.log);
      };
  return submodel;
}

Value qfuse::poolPatches(Graph &graph, Value x, int64_t merge) {
  int64_t count = merge * merge;
  Value merged = MergeOp::create(graph, graph.rowsOf(count * widthOf(x)), x);
  Formula formula(graph, merged, {widthOf(x), count});
  auto [m, column, patch] = formula.getLoops<3>();
  Scalar term = formula.read(merged, {m, patch, column}) / double(count);
  return formula.reduce(0, [&](Scalar total) { return total + term; });
}

Value qfuse::addPositions(Graph &graph, Value x, Value table, int64_t side,
                          bool hasClassToken) {
  Value places = graph.input(Port::Coordinates),
        rows = graph.input(Port::PatchRows),
        columns = graph.input(Port::PatchColumns);
  Value corners =
      graph.row<CornersOp>(graph.rowsOf(4, graph.getI32Type()), places, rows,
                           columns, side, hasClassToken);
  Value weights = graph.row<NearnessOp>(graph.rowsOf(4), places, rows, columns,
                                        side, hasClassToken);
  Value entries = EmbedOp::create(graph, graph.rowsOf(4 * widthOf(x)), corners,
                                  /*given=*/nullptr, table);
  return graph.add(x, graph.row<MixOp>(x.getType(), entries, weights));
}
