//===- Model.h - This object's models -------------------------------------===//

#ifndef QFUSE_RUNTIME_MODEL_H
#define QFUSE_RUNTIME_MODEL_H

#include "qfuse/Runtime/Backend.h"
#include "qfuse/Runtime/Pool.h"

namespace qfuse::runtime {

/// An open model. It lives in pages of its own.
struct Model : qfuse_model {
  Pages memory;
  /// Empty if the caller owns the weights.
  Pages file;
  Weights weights;
  Backend *backend;
  /// A language model's `Chunk`, and the rows that it gathers from several
  /// batches or for them. `turn` guards both.
  Pages chunk, staging;
  Signal turn;
  /// What `qfuse_embed` keeps from call to call, and what guards that.
  struct Pass *pass;
  Signal passTurn;
};

inline const LanguageTables &getLanguage() { return *qfuse_tables.language; }
/// What a row of the entry's logits has.
inline int64_t countLogits() {
  const LanguageTables &tables = getLanguage();
  return tables.pooling && tables.encoderTypes != 0 ? tables.pooling->labels
                                                    : tables.vocabulary;
}
/// QFUSE_NO_FORWARD_PASS unless the object has a language model.
qfuse_status requireLanguage();

/// Whether no value is a NaN or an infinity; true if `values` is null.
inline bool areFinite(const float *values, int64_t count) {
  int32_t hasOther = 0; // With no branch, the loop is vectorized.
  for (int64_t index = 0; values && index < count; ++index)
    hasOther |= !__builtin_isfinite(values[index]);
  return hasOther == 0;
}

// What Functions points to, in Cache.cpp.
qfuse_status createCache(qfuse_model *model, int64_t maxTokens,
                         qfuse_cache **result);
void destroyCache(qfuse_cache *cache);
qfuse_status describeCache(qfuse_cache *cache, qfuse_cache_info *info);

// And in Context.cpp.
qfuse_status createContext(qfuse_model *model, int64_t maxTokens,
                           qfuse_context **result);
qfuse_status createContextIn(qfuse_cache *cache, qfuse_context **result);
qfuse_status createSizedContext(qfuse_cache *cache, int64_t maxTokens,
                                qfuse_context **result);
void destroyContext(qfuse_context *context);
qfuse_status rewindContext(qfuse_context *context, int64_t length);
qfuse_status markContext(qfuse_context *context, int64_t length);
qfuse_status unmarkContext(qfuse_context *context, int64_t length);
qfuse_status limitRewind(qfuse_context *context, int64_t tokens);
int64_t findReach(const qfuse_context *context, int64_t length);
qfuse_status copyContext(qfuse_context *to, const qfuse_context *from);
int64_t countTokens(const qfuse_context *context);
int64_t countBytes(const qfuse_context *context);

// And in Adapters.cpp.
const char *nameAdapter(const qfuse_model *model, int64_t index);
qfuse_status setContextAdapter(qfuse_context *context, const char *name);
const char *nameContextAdapter(const qfuse_context *context);

// And in ContextFile.cpp.
qfuse_status saveContext(const qfuse_context *context, const char *path);
qfuse_status loadContext(qfuse_context *context, const char *path);

// And in Evaluate.cpp.
qfuse_status evaluate(qfuse_context *context, const qfuse_batch *batch);
qfuse_status evaluateMany(qfuse_context *const *contexts,
                          const qfuse_batch *batches, int64_t count);
qfuse_status evaluateGreedily(qfuse_context *const *contexts,
                              const qfuse_batch *batches, int64_t count,
                              int32_t *tokens);

// And in Image.cpp.
qfuse_status describeTower(const qfuse_model *model, qfuse_tower_info *info);
qfuse_status encodeImage(qfuse_model *model, const qfuse_image *image);

// And in Graphs.cpp.
int64_t countEntries(const qfuse_model *model);
qfuse_status describeEntry(const qfuse_model *model, int64_t index,
                           qfuse_entry_info *info);
qfuse_status describeTensor(const qfuse_model *model, int64_t index,
                            int32_t position, qfuse_tensor_info *info);
qfuse_status runGraph(qfuse_model *model, const char *name, int64_t rows,
                      const void *const *inputs, int32_t inputCount,
                      void *const *outputs, int32_t outputCount);
qfuse_status runShapedGraph(qfuse_model *model, const char *name,
                            const int64_t *const *shapes,
                            const void *const *inputs, int32_t inputCount,
                            void *const *outputs, int32_t outputCount);
qfuse_status inferShapes(const qfuse_model *model, const char *name,
                         const int64_t *const *shapes, int32_t inputCount,
                         int64_t *const *outputShapes, int32_t outputCount);

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_MODEL_H
