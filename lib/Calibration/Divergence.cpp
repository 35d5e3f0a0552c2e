//===- Divergence.cpp - How far one model's logits are from another's -----===//

#include "qfuse/Calibration/Divergence.h"

#include "qfuse/Calibration/StepRunner.h"
#include "qfuse/Support/Text.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/Parallel.h"

using namespace qfuse;

/// `next` is -1 if no token follows.
static Agreement compareRow(ArrayRef<float> expected, ArrayRef<float> found,
                            int32_t next) {
  const float *top = llvm::max_element(expected),
              *ownTop = llvm::max_element(found);
  double total = 0, ownTotal = 0, gaps = 0;
  for (auto [logit, own] : llvm::zip(expected, found)) {
    double odds = std::exp(logit - *top);
    total += odds;
    ownTotal += std::exp(own - *ownTop);
    gaps += odds * ((logit - *top) - (own - *ownTop));
  }
  return {.tokens = 1,
          .scored = next >= 0,
          .sameTopTokens = top - expected.begin() == ownTop - found.begin(),
          .divergence = gaps / total + std::log(ownTotal / total),
          .loss = next < 0 ? 0 : std::log(ownTotal) + *ownTop - found[next]};
}

void Agreement::add(ArrayRef<Window> windows, ArrayRef<float> expected,
                    ArrayRef<float> found) {
  Window next;
  for (const Window &window : windows) {
    llvm::append_range(next, llvm::drop_begin(window));
    next.push_back(-1);
  }
  size_t vocabulary = expected.size() / next.size();
  std::vector<Agreement> rows(next.size());
  llvm::parallelFor(0, rows.size(), [&](size_t row) {
    rows[row] =
        compareRow(expected.slice(row * vocabulary, vocabulary),
                   found.slice(row * vocabulary, vocabulary), next[row]);
  });
  for (const Agreement &row : rows) {
    tokens += row.tokens;
    scored += row.scored;
    sameTopTokens += row.sameTopTokens;
    divergence += row.divergence;
    loss += row.loss;
  }
}

std::vector<Window> qfuse::takeTrialWindows(std::vector<Window> &windows) {
  constexpr size_t kCount = 4, kLength = 96;
  std::vector<Window> taken = takeEvenly(windows, kCount);
  for (Window &window : taken)
    window.resize(std::min(window.size(), kLength));
  return taken;
}

namespace {
/// One pass over the model's steps. Beside the float model's hidden states, it
/// carries those of each layer on trial, from the step that first uses it on.
class Sweep {
public:
  Sweep(StepRunner &runner, ArrayRef<Window> windows,
        ArrayRef<const Layer *> layers, const WeightSource &trial)
      : runner(runner), windows(windows), layers(layers), trial(trial) {}

  Error run(const FloatModel &model, Progress &progress);

  llvm::MapVector<const Layer *, double> divergences;

private:
  Error advance(const Step &step, const Layer *layer,
                const TokenRows &expected);

  StepRunner &runner;
  ArrayRef<Window> windows;
  ArrayRef<const Layer *> layers;
  const WeightSource &trial;
  llvm::MapVector<const Layer *, TokenRows> states;
};
} // namespace

Error Sweep::advance(const Step &step, const Layer *layer,
                     const TokenRows &expected) {
  size_t use = std::ranges::find(step.uses, layer, &Step::Use::layer) -
               step.uses.begin();
  if (use < step.uses.size())
    QFUSE_TRY(runner.replace(use, trial));
  QFUSE_ASSIGN(ArrayRef<TokenRows> results, runner.run(windows, states[layer]));
  if (step.givesLogits) {
    Agreement agreement;
    agreement.add(windows, expected, results.front());
    divergences[layer] = agreement.getDivergence();
  } else {
    states[layer] = results.front();
  }
  return use < step.uses.size() ? runner.replace(use, nullptr)
                                : Error::success();
}

Error Sweep::run(const FloatModel &model, Progress &progress) {
  QFUSE_ASSIGN(TokenRows exact, model.embed(windows));
  if (llvm::is_contained(layers, model.table)) {
    QFUSE_ASSIGN(states[model.table], model.embed(windows, trial));
  }
  for (const Step &step : runner.steps) {
    QFUSE_TRY(runner.load(step));
    for (const Step::Use &use : step.uses)
      if (llvm::is_contained(layers, use.layer))
        states.try_emplace(use.layer, exact);
    QFUSE_ASSIGN(ArrayRef<TokenRows> results, runner.run(windows, exact));
    exact = results.front();
    for (const Layer *layer : llvm::make_first_range(states)) {
      QFUSE_TRY(advance(step, layer, exact));
      progress.advance();
    }
  }
  return Error::success();
}

Error qfuse::measureLayers(const FloatModel &model, ArrayRef<Window> windows,
                           ArrayRef<const Layer *> layers,
                           const WeightSource &trial,
                           function_ref<Error(const Layer &, double)> report) {
  // That bounds the hidden states in memory, and what a kill loses.
  constexpr size_t kLayersInSweep = 64;
  StepRunner runner(model, /*tapsInputs=*/false);
  llvm::MapVector<const Layer *, int64_t> stepsLeft;
  stepsLeft[model.table] = std::ssize(runner.steps);
  for (auto [number, step] : llvm::enumerate(runner.steps))
    for (const Step::Use &use : step.uses)
      stepsLeft.try_emplace(use.layer, runner.steps.size() - number);
  stepsLeft.remove_if([&](const auto &entry) {
    return !llvm::is_contained(layers, entry.first);
  });

  Progress progress("measuring each layer",
                    llvm::sum_of(llvm::make_second_range(stepsLeft)));
  auto ordered = llvm::to_vector(llvm::make_first_range(stepsLeft));
  for (size_t first = 0; first < ordered.size(); first += kLayersInSweep) {
    Sweep sweep(runner, windows,
                ArrayRef(ordered).slice(first).take_front(kLayersInSweep),
                trial);
    QFUSE_TRY(sweep.run(model, progress));
    for (auto [layer, divergence] : sweep.divergences)
      QFUSE_TRY(report(*layer, divergence));
  }
  return Error::success();
}
