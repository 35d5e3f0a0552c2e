//===- Image.cpp - Running a vision tower ---------------------------------===//

#include "qfuse/Runtime/Model.h"

using namespace qfuse::runtime;

static constexpr int64_t kMaxImageSide = 1 << 15;

static qfuse_status requireTower() {
  if (qfuse_tables.tower)
    return QFUSE_OK;
  return fail(QFUSE_NO_FORWARD_PASS, "this object has no vision tower; "
                                     "--outputs image compiles a model's");
}

qfuse_status qfuse::runtime::describeTower(const qfuse_model *,
                                           qfuse_tower_info *info) {
  if (qfuse_status status = requireTower())
    return status;
  if (info->size < sizeof(*info))
    return fail(QFUSE_INVALID_ARGUMENT,
                "set the tower info's size to sizeof(qfuse_tower_info)");
  const TowerTables &tables = *qfuse_tables.tower;
  *info = {.size = info->size,
           .deepstack_count = int32_t(tables.deepstack),
           .embedding_size = tables.embeddingSize,
           .token_side = tables.patchSize * tables.merge,
           .image_side = tables.imageSize};
  return QFUSE_OK;
}

static qfuse_status checkImage(const qfuse_image &image) {
  if (image.size < sizeof(image))
    return fail(QFUSE_INVALID_ARGUMENT,
                "set the image's size to sizeof(qfuse_image)");
  if (!image.pixels || !image.embeddings)
    return fail(QFUSE_INVALID_ARGUMENT,
                "qfuse_encode_image: null pixels or embeddings");
  const TowerTables &tables = *qfuse_tables.tower;
  int64_t only = tables.imageSize, unit = tables.patchSize * tables.merge;
  auto fits = [&](int64_t side) {
    return only ? side == only
                : side > 0 && side <= kMaxImageSide && side % unit == 0;
  };
  if (fits(image.height) && fits(image.width))
    return QFUSE_OK;
  return fail(QFUSE_INVALID_ARGUMENT, "qfuse_encode_image: the image is ",
              Number(image.height).text(), " x ", Number(image.width).text(),
              ", but each side must be ", only ? "" : "a multiple of ",
              Number(only ? only : unit).text(), only ? "" : " up to ",
              only ? "" : Number(kMaxImageSide).text());
}

qfuse_status qfuse::runtime::encodeImage(qfuse_model *model,
                                         const qfuse_image *image) {
  if (qfuse_status status = requireTower())
    return status;
  if (qfuse_status status = checkImage(*image))
    return status;
  const TowerTables &tables = *qfuse_tables.tower;
  int64_t merge = tables.merge, columns = image->width / tables.patchSize;
  int64_t patches = image->height / tables.patchSize * columns;
  int64_t rows = patches + tables.hasClassToken;
  Pages memory = allocatePages(rows * 4 * sizeof(int32_t));
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");

  // In the order that `#qfuse.tower` describes.
  auto *tokens = reinterpret_cast<int32_t *>(memory.data);
  int32_t *coordinates = tokens + rows;
  for (int64_t row = 0; row < patches; ++row) {
    int64_t token = row / (merge * merge), across = columns / merge;
    tokens[row] = -1;
    coordinates[3 * row + 1] = token / across * merge + row / merge % merge;
    coordinates[3 * row + 2] = token % across * merge + row % merge;
  }
  for (int64_t index = 3 * patches; index < 3 * rows; ++index)
    coordinates[index] = -1;
  int64_t rowBytes = 4 * tables.embeddingSize,
          results = patches / (merge * merge);
  Bindings bindings;
  bindings[kTokens] = makeInput(tokens, rows, 4);
  bindings[kCoordinates] = makeInput(coordinates, rows, 12);
  bindings[kPixels] =
      makeInput(image->pixels, image->height, 12 * image->width);
  bindings[kPatchRows] = {nullptr, image->height / tables.patchSize};
  bindings[kPatchColumns] = {nullptr, columns};
  bindings[kEmbeddings] = makeOutput(image->embeddings, results, rowBytes);
  // A token's deepstack embeddings lie side by side, as a batch takes them.
  bindings[kDeepstack] =
      makeOutput(image->deepstack, results,
                 image->deepstack ? tables.deepstack * rowBytes : 0);
  bindings[kDeepstack].next = rowBytes;
  qfuse_status status = runEntry(*static_cast<Model *>(model)->backend,
                                 {"qfuse_encode_image", tables.entry, rows,
                                  image->cancel, image->cancel_context},
                                 bindings);
  releasePages(memory);
  int64_t size = results * tables.embeddingSize;
  if (status == QFUSE_OK &&
      !(areFinite(image->embeddings, size) &&
        areFinite(image->deepstack, size * tables.deepstack)))
    return fail(
        QFUSE_NOT_FINITE,
        "qfuse_encode_image: the results are not finite: a pixel is "
        "not, or a key or a value is beyond 65504, the most that f16 holds");
  return status;
}
