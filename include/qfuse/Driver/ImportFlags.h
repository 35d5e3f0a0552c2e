//===- ImportFlags.h - The flags that every tool shares -------------------===//

#ifndef QFUSE_DRIVER_IMPORTFLAGS_H
#define QFUSE_DRIVER_IMPORTFLAGS_H

#include "qfuse/Import/Import.h"
#include "llvm/Support/CommandLine.h"

namespace qfuse {

constexpr int kExitBadInput = 1, kExitBadUsage = 2;

/// INPUT, and the shape and policy flags.
class ImportFlags {
public:
  explicit ImportFlags(llvm::cl::SubCommandGroup &commands) : in(commands) {}

  /// Fails if a flag's value is malformed.
  Expected<ImportOptions> get() const;

  llvm::cl::OptionCategory category{"Shapes and policy"};

private:
  using Text = llvm::cl::opt<std::string>;
  using Texts = llvm::cl::list<std::string>;
  using Help = llvm::cl::desc;
  using Value = llvm::cl::value_desc;

  llvm::cl::sub in;
  llvm::cl::cat under{category};
  Text input{llvm::cl::Positional, llvm::cl::Required, in, Help("INPUT")};
  Text config{"config", in, under, Value("file"),
              Help("Use this quantization config")};
  Text format{"format", in, under, Value("name"),
              Help("Read the config as this format; with --budget, write mlx "
                   "(default), gptq or compressed-tensors")};
  Text model{"model", in, under, Value("preset"),
             Help("Take shapes from a preset; 'auto' picks one that fits, and "
                  "'none' ignores the checkpoint's own config.json")};
  Text modelConfig{"model-config", in, under, Value("file"),
                   Help("Take shapes from a model's config.json")};
  Text mmproj{"mmproj", in, under, Value("file"),
              Help("Take a GGUF model's vision tower from this file")};
  Texts adapters{"lora", in, under, Value("[NAME=]PATH"),
                 Help("Add an adapter of PEFT, mlx-lm or GGUF, beside the "
                      "weights; it may be repeated")};
  Text checkpoint{
      "checkpoint", in, under, Value("path"),
      Help("Take the layers that MLIR declares from this checkpoint")};
  Texts layers{"layer", in, under, Value("NAME=NxK[+bias]"),
               Help("Give one layer's shape")};
  Texts overrides{
      "set", in, under, Value("PATTERN=bits:B,group:G|skip"),
      Help("Override the config where this regular expression is found")};
  Texts only{"only", in, under, Value("PATTERN"),
             Help("Keep just the matching layers")};
  Text outputs{
      "outputs", in, under, Value("logits,hidden:N,embedding,image,mtp"),
      Help("What the forward passes give; layers that none of it needs "
           "are left out (default: logits, embedding and image, as far as the "
           "model has "
           "them)")};
  Text blocks{"blocks", in, under, Value("FIRST:END"),
              Help("Take only these decoder blocks, as one stage of a model")};
  llvm::cl::opt<unsigned> predictionHead{
      "mtp", in, under, Value("N"),
      Help("Take the model's Nth multi-token prediction head in its place")};
  llvm::cl::opt<bool> layersOnly{"layers-only", in, under,
                                 Help("Take the layers, with no forward pass")};
  Text scaleType{"scale-type", in, under, Value("f16|bf16|f32"),
                 Help("The scales' type, where no tensor tells")};
  Text denseType{"dense-type", in, under, Value("f16|bf16|f32"),
                 Help("The dense layers' type, where no tensor tells")};
};

/// Prints `error`, if there is one, and returns `status`; otherwise 0.
int report(Error error, int status = kExitBadInput);

} // namespace qfuse

#endif // QFUSE_DRIVER_IMPORTFLAGS_H
