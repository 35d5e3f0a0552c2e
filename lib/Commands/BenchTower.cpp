//===- BenchTower.cpp - Timing a vision tower -----------------------------===//
//
// The "ideal" time has the int8 operations run at the peak of the dot products,
// and the float ones at that of the multiply-adds.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/Measure/LoadedModel.h"
#include "qfuse/Support/Text.h"

#include <random>

using namespace qfuse;

int64_t qfuse::chooseImageSide(TowerAttr tower, const BenchOptions &options) {
  if (tower.getImageSize() != 0)
    return tower.getImageSize();
  return roundUp(options.image, (tower.getPatchSize() * tower.getMerge()));
}

Expected<Json> qfuse::benchTower(LoadedModel &model, TowerAttr tower,
                                 const Work &work, const Probes &probes,
                                 const BenchOptions &options) {
  int64_t side = chooseImageSide(tower, options);
  int64_t tokens = side / (tower.getPatchSize() * tower.getMerge());
  std::vector<float> pixels(3 * side * side),
      embeddings(tokens * tokens * tower.getEmbeddingSize());
  std::vector<float> deepstack(embeddings.size() * tower.getDeepstack());
  std::mt19937 random;
  std::ranges::generate(pixels, [&] {
    return std::uniform_real_distribution<float>(-1, 1)(random);
  });
  qfuse_image image = {
      sizeof(image),   side, side, pixels.data(), embeddings.data(),
      deepstack.data()};

  Progress progress("timing the tower", options.repetitions);
  std::vector<double> samples, ideals;
  auto probe = [&] {
    double &ideal = ideals.emplace_back();
    for (auto [activations, operations] : work.operations)
      ideal += operations / probes.peak(activations, options.threads);
  };
  probe();
  for (int64_t turn = 0; turn < options.repetitions; ++turn) {
    Error error = Error::success();
    samples.push_back(secondsOf([&] { error = model.encode(image); }));
    QFUSE_TRY(std::move(error));
    probe();
    progress.advance();
  }
  Json result = {
      {"side", side}, {"seconds", medianOf(samples)}, {"samples", samples}};
  if (!work.operations.empty())
    result["ideal_seconds"] = medianOf(ideals);
  return result;
}

void qfuse::printTowerBench(const Json &result, raw_ostream &out) {
  auto seconds = result["seconds"].get<double>();
  out << formatv("an image of {0} x {0} takes {1:F3} s",
                 result["side"].get<int64_t>(), seconds);
  if (double ideal = result.value("ideal_seconds", 0.0); ideal != 0)
    out << formatv(", {0:F2} times the ideal {1:F3} s", seconds / ideal, ideal);
  out << "\n";
}
