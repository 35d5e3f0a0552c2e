//===- Compared.h - One input of qfuse compare ----------------------------===//

#ifndef QFUSE_COMMANDS_COMPARED_H
#define QFUSE_COMMANDS_COMPARED_H

#include "qfuse/Calibration/Divergence.h"
#include "qfuse/Commands/Commands.h"

namespace qfuse {

/// One input, or the reference.
struct Compared {
  /// With `isWhole`, it has a forward pass too.
  static Expected<Compared> open(const ImportOptions &options, Log &log,
                                 bool isWhole = false);

  bool isFloat() const {
    return source && llvm::all_of(layers, [](const Layer &l) {
             return l.scheme().isDense();
           });
  }
  const Layer *find(StringRef name) const { return members.lookup(name).layer; }

  std::unique_ptr<Log> quiet = std::make_unique<Log>(llvm::nulls());
  /// Kernels are timed without a forward pass.
  std::unique_ptr<Compilation> compilation, whole;
  std::vector<Layer> layers;
  llvm::StringMap<Member> members;
  /// Null without tensors.
  RowSource source;
  /// Each kernel's time per output channel.
  llvm::DenseMap<mlir::Attribute, double> seconds;
  /// On a text: the whole model's figures, and each layer's divergence alone.
  Agreement agreement;
  llvm::StringMap<double> divergences;
};

/// Sets each input's `agreement`, and if the options ask its `divergences`.
/// `original` is the float checkpoint, if one is known.
Error measureOnText(MutableArrayRef<Compared> inputs, Compared &original,
                    const CodeOptions &code, const CompareOptions &options);

/// Headings, and then rows. A heading that starts with '>' is over numbers.
using ReportTable = std::vector<std::vector<std::string>>;
/// These take the report that `compare --json` prints. The first has a row for
/// each kind of layer, and the second, which needs a text, one for each model.
ReportTable tabulateLayers(const Json &report);
ReportTable tabulateModels(const Json &report);

void printComparisonText(const Json &report, raw_ostream &out);
void printComparisonHtml(const Json &report, raw_ostream &out);

} // namespace qfuse

#endif // QFUSE_COMMANDS_COMPARED_H
