//===- StepRunner.cpp - Running a model one step at a time ----------------===//

#include "qfuse/Calibration/StepRunner.h"

using namespace qfuse;

static constexpr int64_t kWindowsAtOnce = 4, kEnoughRows = 256,
                         kStepCacheTokens = 4096;

Error StepRunner::load(const Step &next) {
  Compiled &compiled = byDigest[next.digest];
  if (!compiled.model) {
    compiled = {next.module.get().clone(), nullptr, next.arrays};
    mlir::ModuleOp module = *compiled.module;
    QFUSE_TRY(FloatModel::lower(module, isExact));
    QFUSE_ASSIGN(Target host, Target::parse("host"));
    QFUSE_ASSIGN(ModelImage image,
                 ModelImage::build(module, host, listLayers(module),
                                   listArrays(module)));
    QFUSE_ASSIGN(compiled.model, LoadedModel::load(std::move(image)));
  }
  step = &next;
  loaded = compiled.model.get();
  isOpen = false;
  for (size_t use : llvm::seq(loaded->image.directory.layers.size()))
    QFUSE_TRY(replace(use, nullptr));
  // Lowering may add arrays, which hold their own values.
  ArraySource constants =
      readStoredArrays(nullptr, listArrays(*compiled.module));
  return loaded->image.fillArrays([&](const Array &array) {
    for (auto [first, own] : llvm::zip(compiled.arrays, next.arrays))
      if (first.name == array.name)
        return model.arrays(own);
    return constants(array);
  });
}

Error StepRunner::replace(size_t use, const WeightSource &weights) {
  const NameTemplate &names = step->uses[use].layer->names;
  auto source = [&](const Layer &lowered, size_t member, int64_t first,
                    int64_t count) -> Expected<Rows> {
    QFUSE_ASSIGN(Rows rows,
                 model.readFor(lowered, names[member], first, count));
    if (!weights)
      return rows;
    QFUSE_ASSIGN(rows.values, weights(names[member], first, count));
    for (float &value : rows.values) // The packer would truncate.
      value = roundTo(lowered.scheme().floats, value);
    return rows;
  };
  isOpen = false;
  for (size_t member : llvm::seq(names.size()))
    QFUSE_TRY(loaded->image.fill(loaded->image.directory.layers[use], source,
                                 member));
  return Error::success();
}

Error StepRunner::runTogether(ArrayRef<Window> windows, const float *states) {
  int64_t size = model.table->layout.k, floatsPerRow = 0;
  for (int64_t width : step->widths)
    floatsPerRow += step->givesLogits ? width : roundUp(width, size);
  outputs.resize(countTokens(windows) * floatsPerRow);
  SmallVector<qfuse_batch> batches;
  for (float *next = outputs.data(); const Window &window : windows) {
    qfuse_batch &batch = batches.emplace_back(qfuse_default_batch());
    batch.count = std::ssize(window);
    // No step looks tokens up, but without them the rows would count as an
    // image.
    batch.tokens = window.data();
    batch.embeddings = std::exchange(states, states + batch.count * size);
    batch.all_logits = step->givesLogits;
    (step->givesLogits ? batch.logits : batch.hidden) =
        std::exchange(next, next + batch.count * floatsPerRow);
  }
  QFUSE_TRY(loaded->restore());
  QFUSE_TRY(loaded->eval(batches));
  if (step->givesLogits) {
    llvm::append_range(results.front(), outputs);
    return Error::success();
  }
  for (const qfuse_batch &batch : batches) {
    const float *pieces = batch.hidden;
    for (auto [result, width] : llvm::zip(results, step->widths)) {
      for (int64_t row = 0; row < batch.count; ++row)
        for (int64_t first = 0; first < width; first += size)
          llvm::append_range(result,
                             ArrayRef(pieces + first * batch.count + row * size,
                                      std::min(size, width - first)));
      pieces += batch.count * roundUp(width, size);
    }
  }
  return Error::success();
}

Expected<ArrayRef<TokenRows>> StepRunner::run(ArrayRef<Window> windows,
                                              ArrayRef<float> states) {
  if (!std::exchange(isOpen, true)) {
    loaded->image.seal();
    QFUSE_TRY(loaded->open());
    QFUSE_TRY(loaded->createContexts(kWindowsAtOnce, kStepCacheTokens));
  }
  results.resize(std::max(results.size(), step->widths.size()));
  for (auto [result, width] : llvm::zip(results, step->widths)) {
    result.clear();
    result.reserve(countTokens(windows) * width);
  }
  while (!windows.empty()) {
    // One long window fills enough of a chunk, and the runtime then copies
    // less.
    ArrayRef<Window> some = windows.take_front(
        std::ssize(windows.front()) >= kEnoughRows ? 1 : kWindowsAtOnce);
    if (Error error = runTogether(some, states.data()))
      return fail("{0}: running '{1}': {2}", model.checkpoint->path,
                  step->uses.front().layer->names[0],
                  toString(std::move(error)));
    windows = windows.drop_front(some.size());
    states = states.drop_front(countTokens(some) * model.table->layout.k);
  }
  return ArrayRef(results).take_front(step->widths.size());
}
