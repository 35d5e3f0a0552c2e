//===- Tower.cpp - What vision transformers share -------------------------===//

#include "qfuse/Models/Tower.h"

using namespace qfuse;
using mlir::Value;

Tower::Tower(Keys keys, SmallVector<Spelling> spellings)
    : SubmodelBuilder{std::move(keys), {"vision tower", std::move(spellings)}},
      hidden(config.dimension("hidden_size")) {}

Step Tower::addPatches(const std::string &name, int64_t size,
                       std::optional<int64_t> frames) {
  patchSize = size;
  std::vector<std::string> &names = submodel.forward.patches = {name};
  // GGUF has a convolution for each of its two frames, which an image fills
  // alike.
  if (isGguf && std::exchange(frames, std::nullopt))
    names.push_back(name + "_1");
  llvm::append_range(submodel.others, names);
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
    for (const char *name : {"q", "k", "v"})
      inputs.push_back(
          linear(prefix + name, hidden, hidden, attention.inputBias));
  else
    inputs = {linear(prefix + "qkv", 3 * hidden, hidden, attention.inputBias)};
  Step output = linear(prefix + "proj", hidden, hidden, /*bias=*/true);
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
