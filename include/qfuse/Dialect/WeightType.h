//===- WeightType.h - Weights between IR and values -----------------------===//

#ifndef QFUSE_DIALECT_WEIGHTTYPE_H
#define QFUSE_DIALECT_WEIGHTTYPE_H

#include "qfuse/Dialect/Dialect.h"

namespace qfuse {

mlir::FloatType getFloatType(mlir::MLIRContext *context, FloatKind kind);
std::optional<FloatKind> getFloatKind(mlir::Type type);
/// Also accepts the kinds that are only for scales.
std::optional<FloatKind> getScaleKind(mlir::Type type);

/// The type of an N x K weight before it has a layout.
mlir::RankedTensorType getWeightType(mlir::MLIRContext *context, int64_t n,
                                     int64_t k, const Scheme &scheme);

/// The type of an N x K weight with as much of a layout as is decided.
mlir::RankedTensorType getWeightType(mlir::MLIRContext *context, int64_t n,
                                     const WeightLayout &layout);

/// Checks that `type` is a weight, and that a complete layout fits it.
mlir::LogicalResult
verifyWeightType(mlir::Type type,
                 function_ref<mlir::InFlightDiagnostic()> emitError);

/// What a verified weight type says. Undecided fields are empty or zero.
WeightLayout getLayout(mlir::Type weight);

inline Scheme getScheme(mlir::Type weight) { return getLayout(weight).scheme; }

/// Attributes leave out integers, and sides where there are none.
std::string spell(const Table &table);
Table getTable(StringRef spelling);
SidesAttr getSidesAttr(mlir::MLIRContext *context, const Sides &sides);
Sides getSides(SidesAttr sides);

StoredAttr getStoredAttr(mlir::MLIRContext *context, const Reading &reading);
Reading getReading(StoredAttr stored);

} // namespace qfuse

#endif // QFUSE_DIALECT_WEIGHTTYPE_H
