//===- qfuse-translate.cpp - A checkpoint as MLIR, before any pass --------===//

#include "mlir/IR/AsmState.h"
#include "qfuse/Commands/Commands.h"
#include "qfuse/Driver/ImportFlags.h"
#include "llvm/Support/InitLLVM.h"

using namespace qfuse;
namespace cl = llvm::cl;

static Error translate(const ImportOptions &options, const std::string &output,
                       bool force) {
  Log log(llvm::errs());
  QFUSE_ASSIGN(std::unique_ptr<Compilation> compilation,
               Compilation::open(options, log));
  OutputFiles files(force);
  return compile(*compilation, {},
                 {.output = output, .stopAfter = Stage::Import}, files);
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  static cl::SubCommandGroup topLevel{&cl::SubCommand::getTopLevel()};
  static ImportFlags flags(topLevel);
  static cl::opt<bool> import("import-checkpoint", cl::Required,
                              cl::cat(flags.category),
                              cl::desc("Import a checkpoint or a config"));
  static cl::opt<std::string> output("o", cl::init("-"), cl::value_desc("file"),
                                     cl::cat(flags.category),
                                     cl::desc("Where to write"));
  static cl::opt<bool> force(
      "force", cl::cat(flags.category),
      cl::desc("Also replace a file that qfuse did not write"));
  cl::HideUnrelatedOptions(flags.category);
  mlir::registerAsmPrinterCLOptions();
  if (!cl::ParseCommandLineOptions(argc, argv, "qfuse's importer\n",
                                   &llvm::errs()))
    return kExitBadUsage;
  Expected<ImportOptions> options = flags.get();
  if (!options)
    return report(options.takeError(), kExitBadUsage);
  return report(translate(*options, output, force));
}
