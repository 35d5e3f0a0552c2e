//===- CheckStored.cpp - Choices against stored tensors -------------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Resolve/Rules.h"

#include "llvm/ADT/StringExtras.h"

#include <map>

namespace qfuse {
#define GEN_PASS_DEF_CHECKSTOREDPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static std::string describe(int64_t bits, const Table &table) {
  return formatv("{0} bits{1}", bits,
                 table.isInteger() ? "" : " (" + table.name() + ")");
}

static std::string describe(const Decision &decision) {
  if (!decision.quantized)
    return "dense";
  std::string width = describe(decision.bits, decision.table);
  if (decision.group == kPerChannel)
    return width + " per channel";
  return formatv("{0} in groups of {1}", width, decision.group);
}

static std::string describe(const Reading &reading) {
  const Scheme &scheme = reading.scheme;
  if (scheme.isDense() || scheme.group != 0)
    return describe({.quantized = !scheme.isDense(),
                     .bits = scheme.bits,
                     .group = scheme.group,
                     .table = scheme.table});
  return formatv("{0} in {1} groups per row",
                 describe(scheme.bits, scheme.table), reading.groups);
}

/// Whether the width and group that the rules give fit the tensors. A config
/// knows if the last group is short; an override must keep the likely size.
static bool fits(const Decision &decision, const Reading &reading) {
  // A codebook shows in the tensors.
  bool isOpen = reading.isOpen && decision.table.kind != Table::Codebook;
  if (decision.bits != reading.scheme.bits || decision.group == 0 ||
      (decision.table != reading.scheme.table && !isOpen))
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
  LogicalResult takeSides(ParamOp param, const Reading &stored,
                          Decision &decision);
  void warn(ParamOp param, const std::string &conflict) {
    for (size_t member = 0; member < param.getNames().size(); ++member)
      warnings[conflict].push_back(param.getNames()[member]);
  }

  /// The layers that each warning concerns.
  std::map<std::string, std::vector<std::string>> warnings;
};

} // namespace

/// Tensors show every side but a rotation.
LogicalResult Checker::takeSides(ParamOp param, const Reading &stored,
                                 Decision &decision) {
  Sides stated = std::exchange(decision.sides, stored.scheme.sides);
  decision.sides.rotation = stated.rotation;
  if (stated.order && !stored.lacksOrder.empty())
    return emitError(param.getLoc())
           << "missing tensor '" << param.getNames().str() << "."
           << stored.lacksOrder << "', which act-order needs\n"
           << "note: if the groups are in order, turn act-order off in the "
              "config";
  if (stated.rank != 0 && decision.sides.rank == 0)
    warn(param, "stored without the low-rank factors that the config implies");
  return success();
}

LogicalResult Checker::check(ParamOp param, ArrayRef<Reading> readings) {
  Decision decision = Decision::of(param);
  const Reading &stored =
      *std::ranges::max_element(readings, {}, [&](const Reading &reading) {
        return std::pair(reading.k == param.getType().getDimSize(1),
                         fits(decision, reading));
      });
  bool isDense = stored.scheme.isDense();
  bool shapesFit = isDense || fits(decision, stored);
  std::string conflict =
      formatv("stored as {0}, not {1} ({2})", describe(stored),
              describe(decision), decision.reason);

  if (!stored.lacks.empty() && decision.offset != OffsetKind::None)
    return emitError(param.getLoc())
           << "missing tensor '" << param.getNames().str() << "."
           << stored.lacks << "', which an asymmetric layer needs";
  // A rule that says "dense" does not vouch for the default width.
  bool isVouchedFor = shapesFit && (decision.quantized ||
                                    decision.strength != Strength::Stated);
  // Codes that belie a config's table could be of any other.
  bool isUnknown = stored.isOpen && !decision.table.isInteger() &&
                   (!isVouchedFor || !offsetsAgree(decision, stored));
  if (isUnknown ||
      (!isVouchedFor && (readings.size() > 1 || stored.scheme.group == 0)))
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
      warn(param, conflict);
    decision.quantized = !isDense;
    decision.bits = stored.scheme.bits;
    decision.group = shapesFit ? decision.group : stored.scheme.group;
    decision.offset = stored.scheme.offset;
    decision.table = stored.isOpen ? decision.table : stored.scheme.table;
    decision.reason = "as stored";
  }
  if (!isDense && failed(takeSides(param, stored, decision)))
    return failure();
  decision.applyTo(param);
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
  bool rounds = getDialect(getOperation())
                    .getRoundingAttrHelper()
                    .isAttrPresent(getOperation());
  for (ParamOp param : getOperation().getOps<ParamOp>()) {
    if (Decision decision = Decision::of(param); rounds && decision.quantized) {
      if (!decision.table.isInteger() || decision.sides != Sides() ||
          decision.bits > kMaxBits) {
        emitLayerError(param)
            << "would be "
            << llvm::join(
                   llvm::concat<const std::string>(ArrayRef(describe(decision)),
                                                   decision.sides.describe()),
                   ", ")
            << ", but qfuse rounds only to plain integers of up to 8 bits";
        return signalPassFailure();
      }
      param.removeStoredAttr();
    }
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
