//===- CheckStored.cpp - Choices against stored tensors -------------------===//

#include "qfuse/Dialect/Transforms/Passes.h"
#include "qfuse/Dialect/Transforms/Rounding.h"
#include "qfuse/Dialect/Transforms/Rules.h"

#include <map>

namespace qfuse {
#define GEN_PASS_DEF_CHECKSTOREDPASS
#include "qfuse/Dialect/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static std::string describe(const Decision &decision) {
  if (!decision.quantized)
    return "dense";
  if (decision.group == kPerChannel)
    return formatv("{0} bits per channel", decision.bits);
  return formatv("{0} bits in groups of {1}", decision.bits, decision.group);
}

static std::string describe(const Reading &reading) {
  if (reading.scheme.isDense())
    return "dense";
  if (reading.scheme.group != 0)
    return describe(Decision{true, reading.scheme.bits, reading.scheme.group});
  return formatv("{0} bits in {1} groups per row", reading.scheme.bits,
                 reading.groups);
}

/// Whether the width and group that the rules give fit the tensors. A config
/// knows if the last group is short; an override must keep the likely size.
static bool fits(const Decision &decision, const Reading &reading) {
  if (decision.bits != reading.scheme.bits || decision.group == 0)
    return false;
  Scheme chosen{decision.bits, decision.group};
  if (decision.strength == Strength::Override && reading.scheme.group != 0)
    return chosen.groupSize(reading.k) == reading.scheme.groupSize(reading.k);
  return chosen.groupCount(reading.k) == reading.groups;
}

/// A symmetric layer may store its constant zero points; the packer then
/// checks their values.
static bool offsetsAgree(const Decision &decision, const Reading &reading) {
  return decision.offset == reading.scheme.offset ||
         (decision.offset == OffsetKind::None &&
          reading.scheme.offset == OffsetKind::Zero);
}

namespace {

class Checker {
public:
  LogicalResult check(ParamOp param, ArrayRef<Reading> readings);

  /// The layers that each warning concerns.
  std::map<std::string, std::vector<std::string>> warnings;
};

} // namespace

LogicalResult Checker::check(ParamOp param, ArrayRef<Reading> readings) {
  Decision decision = Decision::of(param);
  const Reading &stored = *llvm::find_if(readings, [&](const Reading &reading) {
    return reading.k == param.getType().getDimSize(1) ||
           &reading == &readings.back();
  });
  bool isDense = stored.scheme.isDense();
  bool shapesFit = isDense || fits(decision, stored);
  std::string conflict =
      formatv("stored as {0}, not {1} ({2})", describe(stored),
              describe(decision), decision.reason);

  if (!stored.lacks.empty() && decision.offset != OffsetKind::None)
    return emitError(param.getLoc())
           << "missing tensor '" << param.getNames().str() << "."
           << stored.lacks << "', which unsigned codes need";
  // A rule that says "dense" does not vouch for the default width.
  bool isVouchedFor = shapesFit && (decision.quantized ||
                                    decision.strength != Strength::Stated);
  if (!isVouchedFor && (readings.size() > 1 || stored.scheme.group == 0))
    return emitLayerError(param)
           << "is not stored as " << describe(decision) << " ("
           << decision.reason
           << "), and its tensors can be read in several ways\n"
           << "note: correct the config, or say which with --layer or --set";

  if (decision.quantized == isDense || !shapesFit ||
      (!isDense && !offsetsAgree(decision, stored))) {
    if (decision.quantized && !isDense && shapesFit)
      conflict =
          formatv("stored with the offset '{0}', not '{1}' ({2})",
                  stored.scheme.offset, decision.offset, decision.reason);
    if (decision.strength == Strength::Override)
      return emitLayerError(param)
             << "is " << conflict << "\nnote: qfuse never quantizes again";

    // A guess concerns only whether the layer is quantized.
    if (decision.strength == Strength::Stated || !shapesFit)
      for (size_t member = 0; member < param.getNames().size(); ++member)
        warnings[conflict].push_back(param.getNames()[member]);
    decision.quantized = !isDense;
    decision.bits = stored.scheme.bits;
    decision.group = shapesFit ? decision.group : stored.scheme.group;
    decision.offset = stored.scheme.offset;
    decision.reason = "as stored";
    decision.applyTo(param);
  }
  MLIRContext *context = param.getContext();
  param.setStoredAttr(ArrayAttr::get(context, getStoredAttr(context, stored)));
  return success();
}

namespace {
struct CheckStored : qfuse::impl::CheckStoredPassBase<CheckStored> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void CheckStored::runOnOperation() {
  Checker checker;
  for (ParamOp param : getOperation().getOps<ParamOp>()) {
    if (getOperation()->hasAttr(kRoundingAttrName) && param.getChoice() &&
        Decision::of(param).quantized)
      param.removeStoredAttr();
    SmallVector<Reading, 1> readings = param.getReadings();
    if (param.getChoice() && !readings.empty() &&
        failed(checker.check(param, readings)))
      return signalPassFailure();
  }
  for (const auto &[conflict, layers] : checker.warnings)
    emitWarning(getOperation().getLoc())
        << summarizeNames(layers) << (layers.size() == 1 ? " is " : " are ")
        << conflict << "; following the tensors";
}
