//===- BenchModel.cpp - qfuse bench, on a whole model ---------------------===//
//
// The tests are llama-bench's: ppN is one call with N tokens, and tgN is N
// calls with one, each after so many tokens of "depth". Several sequences
// share that depth as a prefix, and then decode different tokens.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/Measure/LoadedModel.h"
#include "qfuse/Support/Text.h"

#include <random>
#include <set>

using namespace qfuse;

namespace {

class ModelBench {
public:
  ModelBench(LoadedModel &model, const Probes &probes,
             const BenchOptions &options, int64_t vocabulary, bool hasLogits)
      : model(model), probes(probes), options(options),
        mostSequences(*llvm::max_element(options.sequences)),
        logitCount(hasLogits ? vocabulary : 0),
        logits(mostSequences * logitCount),
        tokens(*llvm::max_element(options.depths) + mostSequences +
               std::max(options.prompt, options.generated)) {
    std::mt19937 random;
    std::ranges::generate(tokens,
                          [&] { return int32_t(random() % vocabulary); });
  }

  Expected<Json> run(double streamedBytes);

private:
  /// The seconds that `count` tokens take, `step` per call, after the `depth`
  /// that are saved, in each of so many sequences.
  Expected<double> time(int64_t depth, int64_t count, int64_t step,
                        int64_t sequences = 1);

  LoadedModel &model;
  const Probes &probes;
  const BenchOptions &options;
  int64_t mostSequences, logitCount;
  std::vector<float> logits;
  std::vector<int32_t> tokens;
};

} // namespace

Expected<double> ModelBench::time(int64_t depth, int64_t count, int64_t step,
                                  int64_t sequences) {
  QFUSE_TRY(model.restore());
  std::vector<qfuse_batch> batches(sequences, qfuse_default_batch());
  Error error = Error::success();
  double seconds = secondsOf([&] {
    for (int64_t done = 0; !error && done < count; done += step) {
      for (auto [index, batch] : llvm::enumerate(batches)) {
        batch.count = step;
        batch.tokens = &tokens[depth + done + index];
        batch.logits = logits.empty() ? nullptr : &logits[index * logitCount];
      }
      error = model.eval(batches);
    }
  });
  QFUSE_TRY(std::move(error));
  return seconds;
}

static Json summarize(StringRef test, int64_t depth, int64_t sequences,
                      ArrayRef<double> rates) {
  auto count = double(rates.size());
  double mean = llvm::sum_of(rates) / count, squares = 0;
  for (double rate : rates)
    squares += (rate - mean) * (rate - mean);
  return {{"test", test.str()},
          {"depth", depth},
          {"sequences", sequences},
          {"tokens_per_s", mean},
          {"stddev", std::sqrt(squares / std::max(1.0, count - 1))},
          {"samples", rates.vec()}};
}

Expected<Json> ModelBench::run(double streamedBytes) {
  // Each context also copies the page in which the depth ends.
  int64_t own = options.generated + 2 * runtime::kPageTokens;
  QFUSE_TRY(model.createContexts(mostSequences,
                                 std::ssize(tokens) + mostSequences * own));
  // The first call touches the workspace, and wakes the threads.
  QFUSE_TRY(time(0, options.prompt, options.prompt).takeError());
  Json results = Json::array();
  Progress progress("timing the model",
                    std::ssize(options.depths) * options.repetitions);
  int64_t filled = 0;
  for (int64_t depth :
       std::multiset(options.depths.begin(), options.depths.end())) {
    QFUSE_TRY(time(filled, depth - filled, depth - filled).takeError());
    QFUSE_TRY(model.save());
    filled = depth;
    std::vector<double> prefill, reads;
    std::vector<std::vector<double>> decode(options.sequences.size());
    for (int64_t turn = 0; turn < options.repetitions; ++turn) {
      QFUSE_ASSIGN(double seconds, time(depth, options.prompt, options.prompt));
      prefill.push_back(double(options.prompt) / seconds);
      reads.push_back(probes.read(model.image.data(), options.threads));
      for (auto [count, rates] : llvm::zip(options.sequences, decode)) {
        QFUSE_ASSIGN(seconds, time(depth, options.generated, 1, count));
        rates.push_back(double(count * options.generated) / seconds);
      }
      reads.push_back(probes.read(model.image.data(), options.threads));
      progress.advance();
    }
    results.push_back(
        summarize("pp" + std::to_string(options.prompt), depth, 1, prefill));
    for (auto [count, rates] : llvm::zip(options.sequences, decode)) {
      Json result = summarize("tg" + std::to_string(options.generated), depth,
                              count, rates);
      // More sequences read more experts, which this does not count.
      if (streamedBytes != 0 && count == 1) {
        double rate = result["tokens_per_s"].get<double>() * streamedBytes;
        result["gb_per_s"] = rate / 1e9;
        result["share_of_limit"] = rate / medianOf(reads);
      }
      results.push_back(std::move(result));
    }
  }
  return results;
}

Expected<Json> qfuse::benchModel(LoadedModel &model, EntryOp entry,
                                 const Work &work, const Probes &probes,
                                 const BenchOptions &options) {
  return ModelBench(model, probes, options, entry.getLanguage().getVocabulary(),
                    entry.hasLogits())
      .run(work.weightBytes);
}

void qfuse::printModelBench(const Json &results, raw_ostream &out) {
  TextTable table({"test", ">depth", ">sequences", ">tokens/s",
                   ">weights, GB/s", ">of read limit"});
  for (const Json &result : results) {
    auto show = [&](const char *format, const char *key) {
      return result.contains(key)
                 ? formatv(format, result[key].get<double>()).str()
                 : "";
    };
    table.add({result["test"].get<std::string>(),
               withCommas(result["depth"].get<int64_t>()),
               withCommas(result["sequences"].get<int64_t>()),
               show("{0:F2}", "tokens_per_s") + show(" +- {0:F2}", "stddev"),
               show("{0:F1}", "gb_per_s"), show("{0:P0}", "share_of_limit")});
  }
  table.print(out);
}
