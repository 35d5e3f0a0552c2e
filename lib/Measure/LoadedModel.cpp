//===- LoadedModel.cpp - Compiled layers, run in this process -------------===//

#include "qfuse/Measure/LoadedModel.h"

#include "qfuse/Measure/KernelTimer.h"
#include "qfuse/Support/Text.h"

using namespace qfuse;

/// A function of the C API, from the library.
#define QFUSE_FIND(function) library.get<decltype(&(function))>(#function)

Expected<std::unique_ptr<LoadedModel>> LoadedModel::load(ModelImage image) {
  QFUSE_ASSIGN(LoadedLibrary library,
               LoadedLibrary::load(image.object, *image.platform));
  return std::make_unique<LoadedModel>(std::move(image), library);
}

Expected<std::unique_ptr<LoadedModel>>
LoadedModel::loadWhole(mlir::ModuleOp module, const RowSource &rows,
                       const ArraySource &arrays) {
  std::optional<Target> target = Target::of(module);
  if (!target)
    return fail("the IR names no target");
  QFUSE_TRY(findHostVariant(module, *target).takeError());
  QFUSE_ASSIGN(ModelImage image,
               ModelImage::build(module, *target, listLayers(module),
                                 listArrays(module), /*isPaged=*/true));
  Progress progress("packing weights", std::ssize(image.data()));
  for (const Layer &layer : image.directory.layers) {
    for (size_t member = 0; member < layer.names.size(); ++member) {
      QFUSE_TRY(image.fill(layer, rows, member));
      progress.advance(layer.packedBytes());
    }
  }
  QFUSE_TRY(image.fillArrays(arrays));
  image.seal();
  QFUSE_ASSIGN(std::unique_ptr<LoadedModel> model, load(std::move(image)));
  QFUSE_TRY(model->open());
  return model;
}

LoadedModel::LoadedModel(ModelImage image, LoadedLibrary library)
    : Runner(std::move(image)), library(library),
      runLinear(QFUSE_FIND(qfuse_linear)) {}

LoadedModel::~LoadedModel() { close(); }

void LoadedModel::close() {
  llvm::for_each(std::exchange(contexts, {}),
                 QFUSE_FIND(qfuse_context_destroy));
  QFUSE_FIND(qfuse_model_close)(std::exchange(model, nullptr));
}

Error LoadedModel::check(qfuse_status status) const {
  return status == QFUSE_OK ? Error::success()
                            : fail("{0}", QFUSE_FIND(qfuse_last_error)());
}

Error LoadedModel::open(StringRef variant, int32_t threads) {
  close();
  std::string name = variant.str();
  qfuse_options options = qfuse_default_options();
  options.threads = threads;
  options.variant = name.empty() ? nullptr : name.c_str();
  return check(QFUSE_FIND(qfuse_model_open_memory)(
      library.get<const qfuse_module *>("model_module"), image.file().data(),
      image.file().size(), &options, &model));
}

Error LoadedModel::openForTiming(StringRef variant, int32_t threads) {
  image.seal();
  QFUSE_TRY(open(variant, threads));
  for (const Layer &layer : image.directory.layers)
    for (size_t member = 0; member < layer.names.size(); ++member)
      QFUSE_TRY(linear(layer.names[member], nullptr, 0, nullptr));
  return Error::success();
}

StringRef LoadedModel::getVariant() const {
  return QFUSE_FIND(qfuse_model_variant)(model);
}

StringRef LoadedModel::getDevice() const {
  return QFUSE_FIND(qfuse_model_device)(model);
}

Expected<qfuse_model_info> LoadedModel::describe() const {
  qfuse_model_info info = {sizeof(info)};
  QFUSE_TRY(check(QFUSE_FIND(qfuse_model_describe)(model, &info)));
  return info;
}

Error LoadedModel::warmUp(int64_t rows) {
  return check(QFUSE_FIND(qfuse_model_warm_up)(model, rows));
}

Error LoadedModel::linear(const std::string &layer, const float *x,
                          int64_t rows, float *y) {
  return check(runLinear(model, layer.c_str(), x, rows, y));
}

Error LoadedModel::createContexts(int64_t count, int64_t maxTokens) {
  qfuse_cache *cache = nullptr;
  qfuse_status status =
      QFUSE_FIND(qfuse_cache_create)(model, maxTokens, &cache);
  while (status == QFUSE_OK && std::ssize(contexts) <= count)
    status =
        QFUSE_FIND(qfuse_context_create_in)(cache, &contexts.emplace_back());
  QFUSE_FIND(qfuse_cache_destroy)(cache);
  return check(status);
}

Error LoadedModel::save() {
  return check(
      QFUSE_FIND(qfuse_context_copy)(contexts.back(), contexts.front()));
}

Error LoadedModel::restore() {
  for (qfuse_context *context : contexts)
    QFUSE_TRY(check(QFUSE_FIND(qfuse_context_copy)(context, contexts.back())));
  return Error::success();
}

Error LoadedModel::encode(const qfuse_image &picture) {
  return check(QFUSE_FIND(qfuse_encode_image)(model, &picture));
}

Error LoadedModel::eval(ArrayRef<qfuse_batch> batches) {
  return check(QFUSE_FIND(qfuse_eval_many)(contexts.data(), batches.data(),
                                           std::ssize(batches)));
}

Error LoadedModel::run(const RunVariant &variant, const Layer &layer,
                       MutableArrayRef<LinearCall> calls) {
  QFUSE_TRY(open(variant.name, /*threads=*/2));
  return run(layer, calls);
}

Error LoadedModel::run(const Layer &layer, MutableArrayRef<LinearCall> calls) {
  for (LinearCall &call : calls)
    QFUSE_TRY(linear(layer.names[0], call.x.data(), call.rows, call.y.data()));
  return Error::success();
}
