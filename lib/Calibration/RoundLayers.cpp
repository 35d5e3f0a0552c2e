//===- RoundLayers.cpp - Rounding each layer by its inputs ----------------===//

#include "qfuse/Calibration/RoundLayers.h"

#include "qfuse/Calibration/Feedback.h"
#include "qfuse/Calibration/StepRunner.h"
#include "qfuse/Support/Text.h"
#include "llvm/Support/Parallel.h"

using namespace qfuse;

/// The rows of the use's tap: all of them, or those that went to one expert.
static Inputs listInputs(const Step &step, const Step::Use &use,
                         ArrayRef<TokenRows> taps,
                         std::optional<int64_t> expert = {}) {
  const TokenRows &tap = taps[use.input];
  int64_t k = use.layer->layout.k;
  Inputs inputs;
  if (!expert || !use.experts) {
    for (size_t first = 0; first < tap.size(); first += k)
      inputs.push_back(&tap[first]);
    return inputs;
  }
  // A row has a piece for each of its experts, or one for all.
  size_t sharing = step.widths[use.input] == k ? step.widths[*use.experts] : 1;
  for (auto [choice, number] : llvm::enumerate(taps[*use.experts]))
    if (number == float(*expert))
      inputs.push_back(&tap[choice / sharing * k]);
  return inputs;
}

static Expected<Rows> roundLayer(const FloatModel &model, StringRef name,
                                 const Codec &codec, const Scheme &scheme,
                                 const Moments &moments) {
  int64_t n = model.members.at(name).layer->n;
  std::vector<Rows> batches(ceilDiv(n, Moments::kRowsAtOnce));
  std::vector<std::string> problems(batches.size());
  auto roundBatch = [&](Rows &rows, int64_t first) -> Error {
    QFUSE_ASSIGN(rows, model.read(name, first,
                                  std::min(Moments::kRowsAtOnce, n - first)));
    if (Error error = moments.round(codec, scheme, rows))
      return fail("{0}: '{1}' {2}", model.checkpoint->path, name,
                  toString(std::move(error)));
    return Error::success();
  };
  llvm::parallelFor(0, batches.size(), [&](int64_t index) {
    problems[index] =
        toString(roundBatch(batches[index], index * Moments::kRowsAtOnce));
  });
  Rows all;
  for (auto [rows, problem] : llvm::zip(batches, problems)) {
    if (!problem.empty())
      return fail("{0}", problem);
    all.appendCodes(std::exchange(rows, {}));
  }
  return all;
}

Error qfuse::roundLayers(
    const FloatModel &model, ArrayRef<Window> windows, const Schemes &schemes,
    const Codec &codec, RoundingMethod method,
    function_ref<Error(StringRef name, const Rows &)> keep) {
  StepRunner runner(model, /*tapsInputs=*/true);
  Progress progress("rounding", std::ssize(runner.steps));
  QFUSE_ASSIGN(TokenRows states, model.embed(windows));
  size_t left = schemes.size();
  for (const Step &step : runner.steps) {
    if (left == 0)
      break;
    QFUSE_TRY(runner.load(step));
    QFUSE_ASSIGN(ArrayRef<TokenRows> taps, runner.run(windows, states));
    // Layers with the same inputs, such as q, k and v, share their moments.
    Inputs latest;
    std::optional<Moments> moments;
    for (const Step::Use &use : step.uses) {
      const NameTemplate &names = use.layer->names;
      std::vector<double> prior;
      for (size_t member : llvm::seq(names.size())) {
        auto wanted = schemes.find(names[member]);
        if (wanted == schemes.end())
          continue;
        Inputs inputs = listInputs(step, use, taps,
                                   names.isStack() ? names.numbers[member] : 0);
        if (!moments || inputs.empty() || inputs != latest) {
          if (use.experts && prior.empty())
            prior = measureSquares(listInputs(step, use, taps),
                                   use.layer->layout.k);
          moments.reset();
          if (Error error = Moments::of(inputs, use.layer->layout.k, prior,
                                        use.layer == model.table, method)
                                .moveInto(moments))
            return fail("{0}: '{1}' {2}", model.checkpoint->path, wanted->first,
                        toString(std::move(error)));
          latest = std::move(inputs);
        }
        QFUSE_ASSIGN(Rows rows, roundLayer(model, wanted->first, codec,
                                           wanted->second, *moments));
        QFUSE_TRY(keep(wanted->first, rows));
        --left;
      }
    }
    states = taps.front();
    progress.advance();
  }
  return Error::success();
}
