//===- Graphs.cpp - Running the functions of a user's MLIR ----------------===//

#include "qfuse/Runtime/Model.h"

using namespace qfuse::runtime;

/// As for a context's tokens.
static constexpr int64_t kMaxRows = int64_t(1) << 24;
/// Of a product of axes, such as the pairs of tokens; a GPU counts in 32 bits.
static constexpr int64_t kMaxSize = INT32_MAX;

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

namespace {
/// One call of an entry. Without `shapes`, each dynamic axis has `rows`.
struct GraphCall {
  /// Finds the entry, and checks the shapes of its inputs.
  qfuse_status open(const char *name, int32_t inputCount, int32_t outputCount);
  qfuse_status run(qfuse_model *model, const void *const *inputs,
                   void *const *outputs);
  /// Leaves `words` after the size.
  int64_t evaluate(const int64_t *&words);

  template <typename... Parts>
  qfuse_status refuse(Parts... parts) const {
    return fail(QFUSE_INVALID_ARGUMENT, caller, ": ", parts...);
  }
  qfuse_status find(const char *name);
  qfuse_status checkAxis(const char *what, int64_t size) const;
  qfuse_status checkInput(int64_t position);
  qfuse_status checkSizes();

  const char *caller;
  const int64_t *const *shapes;
  int64_t rows = 0;
  const GraphTables *graph = nullptr;
  bool overflows = false;
};
} // namespace

int64_t GraphCall::evaluate(const int64_t *&words) {
  auto op = SizeOp(*words++);
  if (op == kConstant)
    return *words++;
  if (op == kAxis) {
    words += 2;
    return shapes ? shapes[words[-2]][words[-1]] : rows;
  }
  int64_t x = evaluate(words), y = evaluate(words), result = 0;
  if (op == kSum) {
    overflows |= __builtin_add_overflow(x, y, &result);
  } else if (op == kProduct) {
    overflows |= __builtin_mul_overflow(x, y, &result);
  } else if (y < 1) {
    overflows = true;
  } else if (op == kRemainder) {
    result = x % y + (x % y < 0 ? y : 0);
  } else {
    result = x / y +
             (op == kCeilQuotient ? int64_t(x % y > 0) : -int64_t(x % y < 0));
  }
  return result;
}

qfuse_status GraphCall::find(const char *name) {
  int64_t count = qfuse_tables.graphCount;
  for (int64_t index = 0; index < count; ++index) {
    graph = &qfuse_tables.graphs[index];
    if (name ? __builtin_strcmp(name, graph->name) == 0 : count == 1)
      return QFUSE_OK;
  }
  if (count == 0)
    return fail(QFUSE_NO_FORWARD_PASS, caller,
                ": this object has no entry; "
                "those come from functions in MLIR");
  if (!name)
    return refuse("name one of this object's ", Number(count).text(),
                  " entries, such as '", graph->name, "'");
  return refuse("no entry is named '", name, "'");
}

qfuse_status GraphCall::checkAxis(const char *what, int64_t size) const {
  int64_t least = graph->chunkBytes ? 1 : 0;
  if (size < least || size > kMaxRows)
    return refuse(what, " must be from ", Number(least).text(), " to ",
                  Number(kMaxRows).text(), ", and not ", Number(size).text());
  if (size % graph->rowMultiple != 0)
    return refuse("the rows of '", graph->name, "' must be a multiple of ",
                  Number(graph->rowMultiple).text(), ", and not ",
                  Number(size).text());
  return QFUSE_OK;
}

qfuse_status GraphCall::checkInput(int64_t position) {
  const TensorTables &tensor = graph->tensors[position];
  const int64_t *words = tensor.sizes;
  for (int64_t axis = 0; axis < tensor.rank; ++axis) {
    bool isDynamic = tensor.shape[axis] < 0;
    int64_t wanted = evaluate(words), given = isDynamic ? rows : wanted;
    if (shapes)
      given = shapes[position][axis];
    if (given != wanted)
      return refuse("axis ", Number(axis).text(), " of input ",
                    Number(position).text(), " of '", graph->name, "' is ",
                    Number(given).text(), ", expected ", Number(wanted).text());
    if (qfuse_status status =
            isDynamic ? checkAxis(shapes ? "a dynamic axis" : "the rows", given)
                      : QFUSE_OK)
      return status;
  }
  return QFUSE_OK;
}

// Generated code trusts that each tensor has just the elements of its rows.
qfuse_status GraphCall::checkSizes() {
  for (int64_t index = 0; index < graph->limitCount; ++index) {
    const LimitTables &limit = graph->limits[index];
    const int64_t *words = limit.sizes;
    for (int64_t left = limit.count; left > 0; --left)
      if (evaluate(words) < 0)
        return refuse("'", graph->name, "' requires that ", limit.text);
  }
  bool fits = true;
  const int64_t *words = graph->sizes;
  for (int64_t left = graph->sizeCount; left > 0; --left) {
    int64_t size = evaluate(words);
    fits &= size >= 1 && size <= kMaxSize;
  }
  for (int64_t position = 0; position < graph->inputCount + graph->outputCount;
       ++position) {
    const TensorTables &tensor = graph->tensors[position];
    words = tensor.rows;
    int64_t own = evaluate(words), bytes = tensor.elementBytes;
    fits &= !graph->chunkBytes || (own >= 1 && own <= kMaxSize);
    words = tensor.sizes;
    for (int64_t axis = 0; axis < tensor.rank; ++axis) {
      int64_t size = evaluate(words);
      overflows |= size < 0 || __builtin_mul_overflow(bytes, size, &bytes);
    }
    fits &= bytes % tensor.rowBytes == 0 && bytes / tensor.rowBytes == own;
  }
  return fits && !overflows
             ? QFUSE_OK
             : refuse("with these shapes, a tensor of '", graph->name,
                      "' would be empty, too large, or not of whole rows");
}

qfuse_status GraphCall::open(const char *name, int32_t inputCount,
                             int32_t outputCount) {
  if (qfuse_status status = find(name))
    return status;
  if (inputCount != graph->inputCount || outputCount != graph->outputCount)
    return refuse("'", graph->name, "' has ", Number(graph->inputCount).text(),
                  " inputs and ", Number(graph->outputCount).text(),
                  " outputs");
  for (int32_t position = 0; shapes && position < inputCount; ++position)
    if (!shapes[position] && graph->tensors[position].rank != 0)
      return refuse("input_shapes[", Number(position).text(), "] is null");
  for (int32_t position = 0; position < inputCount; ++position)
    if (qfuse_status status = checkInput(position))
      return status;
  return checkSizes();
}

static bool overlap(const Buffer &a, const Buffer &b) {
  auto startsIn = [](const Buffer &inner, const Buffer &outer) {
    return inner.rows != 0 && uintptr_t(inner.data) - uintptr_t(outer.data) <
                                  uintptr_t(outer.rows * outer.stride);
  };
  return startsIn(a, b) || startsIn(b, a);
}

qfuse_status GraphCall::run(qfuse_model *model, const void *const *inputs,
                            void *const *outputs) {
  Bindings bindings;
  EntryCall call = {caller, graph->entry, 0};
  int64_t inputCount = graph->inputCount,
          arguments = inputCount + graph->sizeCount;
  const int64_t *words = graph->sizes;
  for (int64_t argument = inputCount; argument < arguments; ++argument)
    bindings[kFirstTensor + argument].rows = evaluate(words);
  for (int64_t position = 0; position < inputCount + graph->outputCount;
       ++position) {
    const TensorTables &tensor = graph->tensors[position];
    bool isInput = position < inputCount;
    int64_t number = isInput ? position : position - inputCount;
    const void *data = isInput ? inputs[number] : outputs[number];
    words = tensor.rows;
    int64_t own = evaluate(words),
            slot = kFirstTensor + (isInput ? 0 : arguments) + number;
    if (isInput && !graph->chunkBytes && *tensor.rows != kConstant)
      call.rows = own;
    if ((!data && own != 0) ||
        reinterpret_cast<uintptr_t>(data) % tensor.elementBytes != 0)
      return refuse(isInput ? "inputs[" : "outputs[", Number(number).text(),
                    "] is null, or not aligned to its elements");
    bindings[slot] =
        (isInput ? makeInput : makeOutput)(data, own, tensor.rowBytes);
    for (int64_t other = kFirstTensor; !isInput && other < slot; ++other)
      if (bindings[other].data && overlap(bindings[other], bindings[slot]))
        return refuse("outputs[", Number(number).text(),
                      "] overlaps another tensor");
  }
  for (int64_t argument = 0; graph->chunkBytes && argument < arguments;
       ++argument) {
    int64_t chunks = (bindings[kFirstTensor + argument].rows - 1) / kChunkRows,
            bytes = 0;
    if (__builtin_mul_overflow(chunks, graph->chunkBytes[argument], &bytes) ||
        __builtin_add_overflow(call.moreBytes, bytes, &call.moreBytes))
      return fail(QFUSE_NO_RESOURCES, caller, ": no memory for the workspace");
  }
  uint64_t verdict = 0;
  if (graph->checks)
    bindings[kFirstTensor + arguments + graph->outputCount] =
        makeOutput(&verdict, 1, sizeof(verdict));
  qfuse_status status =
      runEntry(*static_cast<Model *>(model)->backend, call, bindings);
  if (status != QFUSE_OK || verdict == 0)
    return status;
  return refuse(
      graph->checks[verdict < uint64_t(graph->checkCount) ? verdict : 0]);
}

qfuse_status qfuse::runtime::runGraph(qfuse_model *model, const char *name,
                                      int64_t rows, const void *const *inputs,
                                      int32_t inputCount, void *const *outputs,
                                      int32_t outputCount) {
  GraphCall call = {"qfuse_run", nullptr, rows};
  if (qfuse_status status = call.open(name, inputCount, outputCount))
    return status;
  return call.run(model, inputs, outputs);
}

qfuse_status
qfuse::runtime::runShapedGraph(qfuse_model *model, const char *name,
                               const int64_t *const *shapes,
                               const void *const *inputs, int32_t inputCount,
                               void *const *outputs, int32_t outputCount) {
  GraphCall call = {"qfuse_run_shaped", shapes};
  if (qfuse_status status = call.open(name, inputCount, outputCount))
    return status;
  return call.run(model, inputs, outputs);
}

qfuse_status qfuse::runtime::inferShapes(const qfuse_model *, const char *name,
                                         const int64_t *const *shapes,
                                         int32_t inputCount,
                                         int64_t *const *outputShapes,
                                         int32_t outputCount) {
  GraphCall call = {"qfuse_infer_shapes", shapes};
  if (qfuse_status status = call.open(name, inputCount, outputCount))
    return status;
  for (int32_t number = 0; number < outputCount; ++number) {
    const TensorTables &tensor = call.graph->tensors[inputCount + number];
    if (!outputShapes[number] && tensor.rank != 0)
      return call.refuse("output_shapes[", Number(number).text(), "] is null");
    const int64_t *words = tensor.sizes;
    for (int64_t axis = 0; axis < tensor.rank; ++axis)
      outputShapes[number][axis] = call.evaluate(words);
  }
  return QFUSE_OK;
}
