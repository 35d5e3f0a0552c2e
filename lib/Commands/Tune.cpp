//===- Tune.cpp - qfuse tune ----------------------------------------------===//

#include "qfuse/Commands/Tune.h"

#include "qfuse/Driver/Tuning.h"
#include "qfuse/Support/Authorship.h"

using namespace qfuse;

void TuningReport::name(StringRef target, StringRef device) {
  file = {{kGeneratorKey, kGeneratorName},
          {"target", target.str()},
          {"device", device.str()},
          {"kernels", Json::object()}};
}

void TuningReport::addRow(KernelOp kernel, int64_t rows, int64_t candidates,
                          double usual, double chosen,
                          const std::string &tile) {
  table.add({kernel.getSymName().str(), withCommas(rows),
             withCommas(candidates), formatv("{0:F1}", usual * 1e6),
             formatv("{0:F1}", chosen * 1e6), tile});
}

void TuningReport::addKernel(KernelOp kernel, mlir::ArrayAttr tiles) {
  for (mlir::Attribute tile : tiles)
    file["kernels"][getTuningKey(kernel)].push_back(formatv("{0}", tile).str());
}

Error qfuse::tune(Compilation &compilation, const CodeOptions &code,
                  std::optional<int64_t> device, int32_t threads,
                  StringRef output, raw_ostream &out, OutputFiles &files) {
  QFUSE_TRY(compilation.runThrough(Stage::Layout, code));
  QFUSE_ASSIGN(Target target, compilation.getTarget());
  if (device && !target.gpu)
    return fail("--device is for a GPU's --target");
  TuningReport report;
  QFUSE_TRY(target.gpu ? tuneGpu(compilation, code, device, report)
                       : tuneCpu(compilation, code, threads, report));
  report.table.print(out);
  std::string text;
  llvm::raw_string_ostream stream(text);
  printJson(report.file, stream);
  QFUSE_TRY(files.write(output, text));
  QFUSE_TRY(files.commit());
  compilation.log.note("wrote " + output + "; --tuning compiles with it");
  return Error::success();
}
