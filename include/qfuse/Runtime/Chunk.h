//===- Chunk.h - The rows of one run of a language model ------------------===//

#ifndef QFUSE_RUNTIME_CHUNK_H
#define QFUSE_RUNTIME_CHUNK_H

#include "qfuse/Runtime/Context.h"

namespace qfuse::runtime {

/// A batch's token has this coordinate on that axis.
int32_t getCoordinate(const Context &context, const qfuse_batch &batch,
                      int64_t index, int axis);

/// Whether a batch's token must be in one chunk with the one before it, because
/// both are of an image whose tokens see each other.
bool isJoined(const qfuse_batch &batch, int64_t index);

/// Gathers the tokens of several batches, runs them, and hands each batch its
/// results. It lives in `Model::chunk`, since it would not fit a small stack.
class Chunk {
public:
  static size_t countBytes();

  /// Unless it is null, `tokens` gets each batch's likeliest next one.
  void clear(int32_t *tokens) {
    rows = pieceCount = wanted = batch.longest = 0;
    isClosed = false;
    greedyTokens = tokens;
  }
  bool isFull() const { return isClosed || rows == kChunkRows; }
  /// Takes as many of the tokens that the context has not reached as fit.
  /// `number` is the batch's in its call.
  qfuse_status add(Context &context, const qfuse_batch &given, int64_t number);
  /// If a result is not finite, this sets `culprit` to its batch's number.
  qfuse_status run(Model &model, EntryCall call, int64_t &culprit);

private:
  /// Where a segment's rows come from, and where their results go.
  struct Piece {
    const qfuse_batch *batch;
    int64_t number;
    /// The first row's index in that batch.
    int64_t first;
    /// Of the rows that get logits.
    int64_t firstWanted, wanted;
  };

  bool isStaged() const {
    return pieceCount > 1 || greedyTokens || hasDevice();
  }
  float *findLogits(const Piece &piece) const;
  float *findHidden(const Piece &piece, int64_t state) const;
  void bindInPlace(Bindings &bindings) const;
  bool bindStaged(Pages &staging, Bindings &bindings) const;
  /// Copies what is staged, and says whether the piece's results are finite.
  bool deliver(int64_t index, Bindings &bindings) const;

  Batch batch;
  Segment segments[kChunkRows];
  Piece pieces[kChunkRows];
  int32_t tokens[kChunkRows], coordinates[kChunkRows][3], extents[kChunkRows],
      aheads[kChunkRows], chosen[kChunkRows];
  uint8_t unmasked[kChunkRows], hasDeepstack[kChunkRows];
  float adapters[kChunkRows];
  int64_t rows, pieceCount, wanted;
  /// The next image does not fit, so it must start a chunk.
  bool isClosed;
  int32_t *greedyTokens;
};

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_CHUNK_H
