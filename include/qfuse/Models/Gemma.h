//===- Gemma.h - What Gemma 3 and 4 share ---------------------------------===//

#ifndef QFUSE_MODELS_GEMMA_H
#define QFUSE_MODELS_GEMMA_H

#include "qfuse/Models/Tower.h"

namespace qfuse {

/// Sets the activation, the scale of embeddings and the cap on logits. `outer`
/// is the whole config.
void setUpGemma(Decoder &decoder, const Keys &outer);

/// sqrt(`size`), rounded to the model's type, as it was in training.
double findEmbeddingScale(const Keys &outer, int64_t size);

/// `step` between the two norms of a decoder block's attention, or of its MLP.
Step wrapAttention(Decoder &decoder, const std::string &block,
                   const Step &step);
Step wrapMlp(Decoder &decoder, const std::string &block, const Step &step);

/// Each takes the whole config.
Submodel declareSigLip(Keys outer, int64_t textHidden);
Submodel declareGemma4Tower(Keys outer, int64_t textHidden);

} // namespace qfuse

#endif // QFUSE_MODELS_GEMMA_H
