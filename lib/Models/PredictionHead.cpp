//===- PredictionHead.cpp - Multi-token prediction heads ------------------===//
//
// A head compiles as a language model of its own, so it needs nothing of the
// runtime but contexts, which it fills and rewinds apart from its model's.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;
using mlir::Value;

bool Decoder::addHeadEnds(const PredictionHead &head, bool isTied,
                          const Storage &storage) {
  if (!storage.hasTensorUnder(
          submodel, formatv("{0}{1}.", head.blockPrefix, head.block).str()))
    return false;
  submodel.description = "prediction head";
  submodel.spares = {""};
  blocks = 1;
  deepstack = 0;
  blockPrefix = head.blockPrefix;
  firstBlock = head.block;
  finalNormName = head.finalNorm;
  if (head.output.empty())
    addEnds(isTied);
  else
    addEnds(/*isTied=*/false, "model.embed_tokens", head.output);

  Step embeddingNorm = norm(head.embeddingNorm, hidden),
       stateNorm = norm(head.stateNorm, hidden),
       projection = linear(head.projection, hidden, 2 * hidden);
  combine = [=](Graph &graph, Value embedded, Value state) {
    embedded = embeddingNorm(graph, embedded);
    return projection(graph, graph.join(embedded, stateNorm(graph, state)));
  };
  return true;
}

Error qfuse::selectHead(Architecture &architecture, int64_t number,
                        const Storage &storage) {
  const Submodel &model = architecture.submodels.front();
  if (!model.declareHead)
    return fail("{0}: qfuse knows no prediction heads in this architecture\n"
                "note: Qwen3.5 and Step-3.5 have them",
                architecture.source);
  if (!storage.checkpoint)
    return fail("{0}: only tensors tell which prediction heads a model has",
                architecture.source);
  std::vector<Submodel> head = model.declareHead(number - 1, storage);
  QFUSE_TRY(architecture.ledger->takeError());
  if (head.empty())
    return fail(
        "{0} has no tensors of prediction head {1}\n"
        "note: mlx-lm and transformers drop them when they save a model",
        storage.checkpoint->path, number);
  architecture.submodels = std::move(head);
  return Error::success();
}
