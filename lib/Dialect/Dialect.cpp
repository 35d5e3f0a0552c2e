//===- Dialect.cpp - The dialect, its attributes and types ----------------===//

#include "qfuse/Dialect/Ops.h"

#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "qfuse/Support/Limits.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace qfuse;

#include "qfuse/Dialect/Dialect.cpp.inc"
#include "qfuse/Dialect/Enums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "qfuse/Dialect/Attributes.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "qfuse/Dialect/Types.cpp.inc"

#define GET_OP_CLASSES
#include "qfuse/Dialect/Ops.cpp.inc"

namespace {

/// Prints each encoding once, above the module.
struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attribute, raw_ostream &out) const override {
    if (isa<LayoutAttr>(attribute))
      out << LayoutAttr::getMnemonic();
    else if (isa<BlocksAttr>(attribute))
      out << BlocksAttr::getMnemonic();
    else
      return AliasResult::NoAlias;
    return AliasResult::OverridableAlias;
  }
};

} // namespace

void QFuseDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "qfuse/Dialect/Attributes.cpp.inc"
      >();
  addTypes<PoolType>();
  addOperations<
#define GET_OP_LIST
#include "qfuse/Dialect/Ops.cpp.inc"
      >();
  addInterfaces<Aliases>();
}

using EmitError = function_ref<InFlightDiagnostic()>;

static bool isDimension(int64_t size) {
  return size >= 1 && size <= kMaxDimension;
}

LogicalResult SchemeAttr::verify(EmitError emitError, int64_t group, OffsetKind,
                                 Type scale, StringRef table, SidesAttr) {
  if (group != kPerChannel && !isDimension(group)) // C1
    return emitError() << "expected a positive group size, got " << group;
  if (!getFloatKind(scale)) // C2
    return emitError() << "expected f16, bf16 or f32 scales, got " << scale;
  if (!table.empty() && !Table::parse(table)) // C3
    return emitError() << "expected a known table, got '" << table << "'";
  return success();
}

LogicalResult BlocksAttr::verify(EmitError emitError, int64_t k, int64_t group,
                                 int64_t block) {
  if (!isDimension(k) || !isDimension(group) || !isDimension(block)) // C1
    return emitError() << "expected positive sizes";
  return success();
}

LogicalResult StoredAttr::verify(EmitError emitError, int64_t bits, int64_t k,
                                 int64_t groups, int64_t group, OffsetKind,
                                 Type type, int64_t, StringRef, StringRef,
                                 StringRef table, bool, SidesAttr) {
  if (!getFloatKind(type) || bits < 0 || bits > kMaxStoredBits ||
      (!table.empty() && !Table::parse(table)) || !isDimension(k) ||
      !isDimension(groups) || group < kPerChannel) // C1
    return emitError()
           << "expected an f16, bf16 or f32 type and sizes in range";
  return success();
}

LogicalResult TileAttr::verify(EmitError emitError, int64_t rows,
                               int64_t strips, Staging staging, int64_t repeat,
                               int64_t chains, int64_t unroll, int64_t prefetch,
                               int64_t, int64_t tail) {
  auto isSmall = [](int64_t count) { return count >= 1 && count <= 32; };
  if (!llvm::all_of(ArrayRef{rows, strips, repeat, chains, unroll}, isSmall) ||
      !llvm::isPowerOf2_64(unroll)) // C1
    return emitError()
           << "expected counts from 1 to 32, and a power of two to unroll";
  if ((tail != 0 && (!divides(tail, rows) || staging == Staging::None)) ||
      prefetch < 0 || prefetch > 1 << 20) // C2
    return emitError() << "expected a tail that divides a staged tile's rows, "
                          "and to prefetch from 0 to 1 MiB ahead";
  return success();
}

LogicalResult WarpTileAttr::verify(EmitError emitError, int64_t rows,
                                   int64_t strips, int64_t warps,
                                   int64_t unroll, int64_t stages) {
  auto isPowerIn = [](int64_t count, int64_t least, int64_t most) {
    return count >= least && count <= most && llvm::isPowerOf2_64(count);
  };
  if (!isPowerIn(rows, stages ? 8 : 2, 128) || !isPowerIn(strips, 1, 32) ||
      !isPowerIn(warps, 1, 32) || !isPowerIn(unroll, 1, 32)) // C1
    return emitError() << "expected powers of two, in range";
  if (stages != 0 && (stages < 2 || stages > 8)) // C2
    return emitError() << "expected from 2 to 8 stages";
  return success();
}
