//===- LegalizeCaches.cpp - The bits of keys and values -------------------===//

#include "qfuse/Transforms/Passes.h"

namespace qfuse {
#define GEN_PASS_DEF_LEGALIZECACHESPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {
struct LegalizeCaches : qfuse::impl::LegalizeCachesPassBase<LegalizeCaches> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void LegalizeCaches::runOnOperation() {
  if (bits == 0)
    return;
  if (bits != 8 && bits != 16) {
    getOperation().emitError("a cache has 8 or 16 bits");
    return signalPassFailure();
  }
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](CacheType cache) {
    return cache.getLocal() || cache.getLatent() != 0
               ? cache
               : CacheType::get(
                     &getContext(), cache.getHeads(), cache.getSize(),
                     /*local=*/false, cache.getWindow(), bits, /*latent=*/0);
  });
  replacer.recursivelyReplaceElementsIn(getOperation(), /*replaceAttrs=*/true,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
}
