//===- ImportFlags.cpp - The flags that every tool shares -----------------===//

#include "qfuse/Driver/ImportFlags.h"

using namespace qfuse;

static Expected<std::optional<FloatKind>>
parseType(const llvm::cl::opt<std::string> &flag) {
  std::optional<FloatKind> kind = parseFloatKind(flag);
  if (!kind && !flag.empty())
    return fail("--{0} '{1}': expected f16, bf16 or f32", flag.ArgStr,
                flag.getValue());
  return kind;
}

Expected<ImportOptions> ImportFlags::get() const {
  ImportOptions options{input,
                        config,
                        format,
                        model,
                        modelConfig,
                        {layers.begin(), layers.end()},
                        {overrides.begin(), overrides.end()},
                        {only.begin(), only.end()}};
  QFUSE_ASSIGN(options.scaleType, parseType(scaleType));
  QFUSE_ASSIGN(options.denseType, parseType(denseType));
  options.outputs = outputs;
  options.mmproj = mmproj;
  options.adapters.assign(adapters.begin(), adapters.end());
  options.checkpoint = checkpoint;
  options.layersOnly = layersOnly;
  if (layersOnly && !outputs.empty())
    return fail("--outputs does not go with --layers-only");
  if (predictionHead.getNumOccurrences() != 0) {
    if (predictionHead == 0)
      return fail("--mtp counts the prediction heads from 1");
    if (layersOnly || !only.empty())
      return fail("--mtp does not go with --layers-only or --only");
    options.predictionHead = predictionHead;
    if (outputs.empty())
      options.outputs = "logits,mtp";
  }
  if (!blocks.empty()) {
    if (layersOnly || !only.empty() || predictionHead != 0)
      return fail("--blocks does not go with --layers-only, --only or --mtp");
    options.outputs +=
        (outputs.empty() ? "" : ",") + kBlocksOutput.str() + blocks;
  }
  QFUSE_TRY(parseOutputs(options.outputs).takeError());
  QFUSE_TRY(parsePolicy(options).takeError());
  for (const std::string &layer : options.layers)
    QFUSE_TRY(parseLayerFlag(layer).takeError());
  return options;
}

int qfuse::report(Error error, int status) {
  if (!error)
    return 0;
  llvm::outs().flush();
  Log(llvm::errs()).error(toString(std::move(error)));
  return status;
}
