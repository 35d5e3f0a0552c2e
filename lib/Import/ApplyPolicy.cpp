//===- ApplyPolicy.cpp - Rules for the constants of parsed MLIR -----------===//

#include "qfuse/Import/Import.h"

#include "qfuse/Dialect/Ops.h"

using namespace qfuse;

/// For `--set` without a config.
static constexpr int64_t kDefaultGroup = 64;

/// Reads the config as if `--layer` had listed the float constants.
static Expected<Imported> importFor(ArrayRef<ParamOp> constants,
                                    const ImportOptions &options, Log &log) {
  ImportOptions listing = options;
  listing.input = std::exchange(listing.config, "");
  listing.model = "none";
  listing.layersOnly = true;
  for (ParamOp param : constants)
    listing.layers.push_back(formatv(
        "{0}={1}x{2}{3}", param.getNames().str(), param.getType().getDimSize(0),
        param.getType().getDimSize(1), param.getBias() ? "+bias" : ""));
  QFUSE_ASSIGN(Imported imported, importModel(listing, log));
  if (imported.checkpoint || !imported.config.codec)
    return fail("{0}: expected a quantization config", options.config);
  QFUSE_TRY(checkWritable(imported));
  imported.rounding = {imported.config.codec, imported.config.record, {}, {}};
  skipUnfitLayers(imported, log);
  return imported;
}

Expected<std::optional<Imported>>
qfuse::applyPolicy(mlir::ModuleOp module, const ImportOptions &options,
                   Log &log) {
  SmallVector<ParamOp> constants =
      llvm::filter_to_vector(module.getOps<ParamOp>(), [&](ParamOp param) {
        return (param.getValue("floats") ||
                (param.getCodec() && !options.checkpoint.empty())) &&
               !param.getReason();
      });
  bool hasRules = !module.getOps<RuleOp>().empty();
  if ((!options.config.empty() || !options.format.empty() ||
       options.scaleType) &&
      (hasRules || constants.empty()))
    return fail("{0}: a config and --scale-type are for float matrices that no "
                "rule has decided, and it has none",
                options.input);
  QFUSE_ASSIGN(std::vector<Rule> rules, parsePolicy(options));
  if (!rules.empty() && !hasRules && constants.empty())
    return fail("{0}: it has no float matrix and no rules left for --set or "
                "--only to override",
                options.input);

  QFuseDialect &dialect = getDialect(module);
  std::optional<FloatKind> scaleType = options.scaleType;
  std::optional<Imported> imported;
  if (!options.config.empty()) {
    QFUSE_ASSIGN(imported, importFor(constants, options, log));
    rules = imported->config.rules;
    scaleType = scaleType ? scaleType : imported->config.scaleType;
    dialect.getRoundingAttrHelper().setAttr(
        module, mlir::StringAttr::get(module.getContext(),
                                      imported->config.codec->name));
  } else if (!rules.empty() && !hasRules) {
    rules.push_back({.action = RuleAction::Set,
                     .origin = "default",
                     .group = kDefaultGroup});
    if (!options.checkpoint.empty())
      dialect.getRoundingAttrHelper().setAttr(
          module, mlir::StringAttr::get(module.getContext(), kDenseCodec.name));
  }
  if (scaleType)
    dialect.getScaleTypeAttrHelper().setAttr(
        module,
        mlir::TypeAttr::get(getFloatType(module.getContext(), *scaleType)));
  prependRules(module, rules);
  return imported;
}
