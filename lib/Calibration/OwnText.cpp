//===- OwnText.cpp - Letting a model write its calibration text -----------===//

#include "qfuse/Calibration/OwnText.h"

#include "qfuse/Measure/LoadedModel.h"
#include "qfuse/Support/Text.h"
#include "llvm/Support/Parallel.h"

#include <random>

using namespace qfuse;

/// As many windows are written at once as a cache of this size holds.
static constexpr int64_t kWritingCacheBytes = int64_t(1) << 30;

/// The standard fixes the generator's bits, but not its distributions.
static int32_t sampleToken(MutableArrayRef<float> logits,
                           std::mt19937_64 &random) {
  float highest = *llvm::max_element(logits);
  double total = 0;
  for (float &logit : logits)
    total += logit = std::exp(logit - highest);
  double left = total * double(random() >> 11) * 0x1p-53;
  int32_t token = 0;
  for (; token + 1 < std::ssize(logits) && left >= logits[token]; ++token)
    left -= logits[token];
  return token;
}

Expected<std::vector<Window>>
qfuse::writeOwnText(const FloatModel &model, int64_t count, int64_t length) {
  mlir::OwningOpRef<mlir::ModuleOp> module = model.compilation->module->clone();
  QFUSE_TRY(FloatModel::lower(*module, /*isExact=*/false));
  auto source = [&](const Layer &layer, size_t member, int64_t first,
                    int64_t rows) {
    return model.readFor(layer, layer.names[member], first, rows);
  };
  QFUSE_ASSIGN(std::unique_ptr<LoadedModel> writer,
               LoadedModel::loadWhole(*module, source, model.arrays));
  QFUSE_ASSIGN(qfuse_model_info info, writer->describe());
  int64_t windowBytes = length * info.bytes_per_token + info.state_bytes;
  int64_t rounds = std::clamp<int64_t>(
      ceilDiv(count * windowBytes, kWritingCacheBytes), 1, count);
  int64_t atOnce = ceilDiv(count, rounds), vocabulary = info.vocabulary_size;
  QFUSE_TRY(writer->createContexts(
      atOnce, atOnce * roundUp(length, runtime::kPageTokens)));

  // From the start token alone, a chat model writes only chats. A random token
  // leads it elsewhere.
  std::optional<int32_t> start = model.start;
  std::vector<Window> windows(count);
  std::vector<std::mt19937_64> randoms;
  for (auto [index, window] : llvm::enumerate(windows)) {
    randoms.emplace_back(index);
    if (start && index % 3 != 2)
      window.push_back(*start);
    if (!start || index % 3 != 0)
      window.push_back(int32_t(randoms.back()() % vocabulary));
  }

  Progress progress("writing a calibration text", count * (length - 1));
  std::vector<float> logits(atOnce * vocabulary);
  for (int64_t first = 0; first < count; first += atOnce) {
    std::vector<qfuse_batch> batches(std::min(atOnce, count - first),
                                     qfuse_default_batch());
    QFUSE_TRY(writer->restore());
    for (int64_t place = 0; place + 1 < length; ++place) {
      for (auto [index, batch] : llvm::enumerate(batches)) {
        batch.count = 1;
        batch.tokens = &windows[first + index][place];
        batch.logits = &logits[index * vocabulary];
      }
      if (Error error = writer->eval(batches))
        return fail("{0}: {1}", model.checkpoint->path,
                    toString(std::move(error)));
      llvm::parallelFor(0, batches.size(), [&](size_t index) {
        if (Window &window = windows[first + index];
            std::ssize(window) == place + 1)
          window.push_back(
              sampleToken({batches[index].logits, size_t(vocabulary)},
                          randoms[first + index]));
      });
      progress.advance(std::ssize(batches));
    }
  }
  return windows;
}
