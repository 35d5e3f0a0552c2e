//===- Plugins.cpp - Other people's passes among the stages ---------------===//

#include "qfuse/Driver/Plugins.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "mlir/Transforms/Passes.h"
#include "qfuse/Support/Files.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

Expected<std::vector<ExtraPasses>>
qfuse::loadExtraPasses(ArrayRef<std::string> plugins,
                       ArrayRef<std::string> flags) {
  for (const std::string &path : plugins) {
    // So that it counts as an input, and a bare name means this folder's file.
    QFUSE_TRY(InputFile::open(path).takeError());
    QFUSE_ASSIGN(mlir::PassPlugin plugin,
                 mlir::PassPlugin::load(
                     StringRef(path).contains('/') ? path : "./" + path));
    plugin.registerPassRegistryCallbacks();
  }
  if (!flags.empty())
    mlir::registerTransformsPasses();
  std::vector<ExtraPasses> result;
  for (StringRef flag : flags) {
    auto [name, pipeline] = flag.split('=');
    std::optional<Stage> stage = parseStage(name);
    if (stage.value_or(Stage::Import) == Stage::Import || pipeline.empty())
      return fail(
          "--passes-after '{0}': expected STAGE=PASSES, with one of {1}", flag,
          llvm::join(getStageNames().drop_front(), ", "));
    std::string problem;
    llvm::raw_string_ostream stream(problem);
    mlir::OpPassManager trial("builtin.module");
    if (failed(mlir::parsePassPipeline(pipeline, trial, stream)))
      return fail("--passes-after '{0}': {1}", flag,
                  StringRef(problem).split('\n').first);
    result.push_back({*stage, pipeline.str()});
  }
  return result;
}
