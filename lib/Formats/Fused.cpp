//===- Fused.cpp - Layers that were quantized apart and then joined -------===//
//
// Such a layer has a scale for each of its members, and nothing says where one
// member's rows end. The layers beside it do, since they share its widths.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Matrix.h"

using namespace qfuse;

/// One size of the first of these layers that is stored as a plain matrix.
static std::optional<int64_t> findSize(const Checkpoint &checkpoint,
                                       StringRef prefix,
                                       ArrayRef<StringRef> layers, int axis) {
  for (StringRef layer : layers)
    for (StringRef part : {"weight", "weight_packed"})
      if (const Tensor *weight =
              checkpoint.find(getTensorName((prefix + layer).str(), part));
          weight && weight->shape.size() == 2 && weight->dtype != "I32")
        return weight->shape[axis] *
               (axis == 1 && weight->dtype == "U8" ? 2 : 1);
  return std::nullopt;
}

/// Empty unless the layer is known to join its members one after another.
static SmallVector<int64_t, 3>
guessRows(const Checkpoint &checkpoint, StringRef layer, int64_t n, int64_t k) {
  if (layer.ends_with("gate_up_proj"))
    return {n / 2, n / 2};
  // A delta net has as many queries as keys, and a gate for each value.
  if (layer.consume_back("in_proj_qkv")) {
    int64_t values = findSize(checkpoint, layer, {"in_proj_z"}, 0).value_or(0);
    return {(n - values) / 2, (n - values) / 2, values};
  }
  // Attention has as many keys as values, and an output for each query.
  // InternLM2's `wqkv` interleaves them.
  if (layer.ends_with("wqkv") ||
      !(layer.consume_back("qkv_proj") || layer.consume_back("to_qkv") ||
        layer.consume_back("qkv")))
    return {};
  int64_t queries =
      findSize(checkpoint, layer, {"o_proj", "out_proj", "proj", "to_out.0"}, 1)
          .value_or(n == 3 * k ? k : 0);
  return {queries, (n - queries) / 2, (n - queries) / 2};
}

Error Matrix::findFusedRows(const Checkpoint &checkpoint, StringRef layer) {
  for (Multiplier *multiplier : {&scales, factor ? &*factor : nullptr}) {
    if (!multiplier)
      continue;
    const Tensor &tensor = multiplier->tensor;
    if ((tensor.shape != Shape{2} && tensor.shape != Shape{3}) ||
        (multiplier == &scales && tensor.shape[0] == n))
      continue;
    SmallVector<int64_t, 3> rows = guessRows(checkpoint, layer, n, k);
    if (rows.empty())
      continue;
    if (std::ssize(rows) != tensor.shape[0] || llvm::sum_of(rows) != n ||
        *llvm::min_element(rows) < 1)
      return tensor.reject(formatv("has {0} values, as for so many fused "
                                   "layers, but the layers beside it "
                                   "do not tell how those share the {1} rows",
                                   tensor.shape[0], n));
    multiplier->fusedRows = rows;
  }
  return Error::success();
}
