//===- Config.cpp - Fuzzes the config readers -----------------------------===//

#include "Fuzz.h"

using namespace qfuse;

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  ImportOptions options{.input = saveInput("config.json", {data, size})};
  // Most configs have no shapes, and their rules need something to match.
  if (!StringRef(data, size).contains("model_type"))
    options.layers = {"model.layers.0.mlp.up_proj=96x128", "lm_head=33x70+bias",
                      "model.layers.1.mlp.experts.{0..2}.down_proj=64x64"};
  llvm::consumeError(planInput(options));
  return 0;
}
