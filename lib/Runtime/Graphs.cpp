//===- Graphs.cpp - Running the functions of a user's MLIR ----------------===//

#include "qfuse/Runtime/Model.h"

using namespace qfuse::runtime;

/// As for a context's tokens.
static constexpr int64_t kMaxRows = int64_t(1) << 24;

int64_t qfuse::runtime::countEntries(const qfuse_model *) {
  return qfuse_tables.graphCount;
}

static qfuse_status checkIndex(int64_t index) {
  if (index < 0 || index >= qfuse_tables.graphCount)
    return fail(QFUSE_INVALID_ARGUMENT, "the entry index is out of range");
  return QFUSE_OK;
}

qfuse_status qfuse::runtime::describeEntry(const qfuse_model *, int64_t index,
                                           qfuse_entry_info *info) {
  if (qfuse_status status = checkIndex(index))
    return status;
  if (info->size < sizeof(*info))
    return fail(QFUSE_INVALID_ARGUMENT,
                "set the entry info's size to sizeof(qfuse_entry_info)");
  const GraphTables &graph = qfuse_tables.graphs[index];
  *info = {info->size, int32_t(graph.inputCount), int32_t(graph.outputCount),
           graph.name, graph.rowMultiple};
  return QFUSE_OK;
}

qfuse_status qfuse::runtime::describeTensor(const qfuse_model *, int64_t index,
                                            int32_t position,
                                            qfuse_tensor_info *info) {
  if (qfuse_status status = checkIndex(index))
    return status;
  const GraphTables &graph = qfuse_tables.graphs[index];
  if (position < 0 || position >= graph.inputCount + graph.outputCount)
    return fail(QFUSE_INVALID_ARGUMENT,
                "the tensor's position is out of range");
  if (info->size < sizeof(*info))
    return fail(QFUSE_INVALID_ARGUMENT,
                "set the tensor info's size to sizeof(qfuse_tensor_info)");
  const TensorTables &tensor = graph.tensors[position];
  *info = {info->size, int32_t(tensor.type), int32_t(tensor.rank), tensor.shape,
           tensor.rowsPerMultiple};
  return QFUSE_OK;
}

static qfuse_status findGraph(const char *name, const GraphTables *&graph) {
  int64_t count = qfuse_tables.graphCount;
  for (int64_t index = 0; index < count; ++index) {
    graph = &qfuse_tables.graphs[index];
    if (name ? __builtin_strcmp(name, graph->name) == 0 : count == 1)
      return QFUSE_OK;
  }
  if (count == 0)
    return fail(QFUSE_NO_FORWARD_PASS, "qfuse_run: this object has no entry; "
                                       "those come from functions in MLIR");
  if (!name)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_run: name one of this object's ",
                Number(count).text(), " entries, such as '", graph->name, "'");
  return fail(QFUSE_INVALID_ARGUMENT, "qfuse_run: no entry is named '", name,
              "'");
}

static bool overlap(const Buffer &a, const Buffer &b) {
  auto startsIn = [](const Buffer &inner, const Buffer &outer) {
    return inner.rows != 0 && uintptr_t(inner.data) - uintptr_t(outer.data) <
                                  uintptr_t(outer.rows * outer.stride);
  };
  return startsIn(a, b) || startsIn(b, a);
}

qfuse_status qfuse::runtime::runGraph(qfuse_model *model, const char *name,
                                      int64_t rows, const void *const *inputs,
                                      int32_t inputCount, void *const *outputs,
                                      int32_t outputCount) {
  const GraphTables *graph = nullptr;
  if (qfuse_status status = findGraph(name, graph))
    return status;
  if (inputCount != graph->inputCount || outputCount != graph->outputCount)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_run: '", graph->name, "' has ",
                Number(graph->inputCount).text(), " inputs and ",
                Number(graph->outputCount).text(), " outputs");
  if (rows < 0 || rows > kMaxRows)
    return fail(QFUSE_INVALID_ARGUMENT,
                "qfuse_run: the rows must be from 0 to ",
                Number(kMaxRows).text(), ", and not ", Number(rows).text());
  if (rows % graph->rowMultiple != 0)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_run: the rows of '", graph->name,
                "' must be a multiple of ", Number(graph->rowMultiple).text(),
                ", and not ", Number(rows).text());

  Bindings bindings;
  bool isDynamic = false;
  for (int32_t position = 0; position < inputCount + outputCount; ++position) {
    const TensorTables &tensor = graph->tensors[position];
    bool isInput = position < inputCount;
    const void *data =
        isInput ? inputs[position] : outputs[position - inputCount];
    int64_t own = tensor.rows;
    if (own < 0) {
      own = rows / graph->rowMultiple * tensor.rowsPerMultiple;
      isDynamic = true;
    }
    if ((!data && own != 0) ||
        reinterpret_cast<uintptr_t>(data) % tensor.elementBytes != 0)
      return fail(QFUSE_INVALID_ARGUMENT,
                  "qfuse_run: ", isInput ? "inputs[" : "outputs[",
                  Number(isInput ? position : position - inputCount).text(),
                  "] is null, or not aligned to its elements");
    bindings[kFirstTensor + position] =
        (isInput ? makeInput : makeOutput)(data, own, tensor.rowBytes);
    for (int32_t other = 0; !isInput && other < position; ++other)
      if (overlap(bindings[kFirstTensor + other],
                  bindings[kFirstTensor + position]))
        return fail(QFUSE_INVALID_ARGUMENT, "qfuse_run: outputs[",
                    Number(position - inputCount).text(),
                    "] overlaps another tensor");
  }
  return runEntry(*static_cast<Model *>(model)->backend,
                  {"qfuse_run", graph->entry, isDynamic ? rows : 0}, bindings);
}
