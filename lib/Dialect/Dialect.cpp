//===- Dialect.cpp - The dialect, its attributes and types ----------------===//

#include "qfuse/Dialect/Formula.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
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

#include "qfuse/Dialect/Interfaces.cpp.inc"

/// An enum as a bare word. In an `oilist`, TableGen's own syntax would want its
/// attribute's `#` prefix.
template <typename Attr>
static ParseResult parseKeyword(OpAsmParser &parser, Attr &attribute) {
  return parser.parseCustomAttributeWithFallback(attribute);
}

template <typename Attr>
static void printKeyword(OpAsmPrinter &printer, Operation *, Attr attribute) {
  printer << stringifyEnum(attribute.getValue());
}

static ParseResult parsePorts(OpAsmParser &parser, DenseI32ArrayAttr &ports) {
  SmallVector<int32_t> numbers;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        FailureOr<Port> port = FieldParser<Port>::parse(parser);
        numbers.push_back(int32_t(port.value_or(Port::Tokens)));
        return LogicalResult(port);
      }))
    return failure();
  ports = parser.getBuilder().getDenseI32ArrayAttr(numbers);
  return success();
}

static void printPorts(OpAsmPrinter &printer, Operation *,
                       DenseI32ArrayAttr ports) {
  printer << "[";
  llvm::interleaveComma(ports.asArrayRef(), printer, [&](int32_t port) {
    printer << stringifyPort(Port(port));
  });
  printer << "]";
}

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
  addTypes<
#define GET_TYPEDEF_LIST
#include "qfuse/Dialect/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "qfuse/Dialect/Ops.cpp.inc"
      >();
  addInterfaces<Aliases>();
  attachFormulaInterface(getContext());
}

using EmitError = function_ref<InFlightDiagnostic()>;

static bool isDimension(int64_t size) {
  return size >= 1 && size <= kMaxDimension;
}

LogicalResult SchemeAttr::verify(EmitError emitError, int64_t group, OffsetKind,
                                 Type scale, StringRef table, SidesAttr,
                                 int64_t, int64_t) {
  if (group != kPerChannel && !isDimension(group)) // C1
    return emitError() << "expected a positive group size, got " << group;
  if (!getScaleKind(scale)) // C2
    return emitError()
           << "expected f8E8M0FNU, f8E4M3FN, f16, bf16 or f32 scales, got "
           << scale;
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
                                 StringRef table, bool, SidesAttr, int64_t,
                                 int64_t) {
  if (!getScaleKind(type) || bits < 0 || bits > kMaxStoredBits ||
      (!table.empty() && !Table::parse(table)) || !isDimension(k) ||
      !isDimension(groups) || group < kPerChannel) // C1
    return emitError()
           << "expected an f16, bf16 or f32 type and sizes in range";
  return success();
}

LogicalResult OptionAttr::verify(EmitError emitError, int64_t bits,
                                 int64_t group, int64_t bytes,
                                 FloatAttr divergence) {
  if (bits < 0 || bits > kMaxBits || (bits != 0 && !isDimension(group))) // C1
    return emitError() << "expected at most 8 bits, and with them a group";
  if (bytes < 0 || bytes > int64_t(1) << 48 ||
      (divergence && (!divergence.getValue().isFinite() ||
                      divergence.getValueAsDouble() < 0))) // C2
    return emitError() << "expected bytes and a divergence in range";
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

LogicalResult WarpTileAttr::verify(EmitError emitError, int64_t upTo,
                                   Method method, int64_t rows, int64_t strips,
                                   int64_t warps, int64_t unroll,
                                   int64_t stages, int64_t spans) {
  auto isPowerIn = [](int64_t count, int64_t least, int64_t most) {
    return count >= least && count <= most && llvm::isPowerOf2_64(count);
  };
  if (upTo < 0 || rows < 1 || rows > 128 || spans < 1 || spans > 64 ||
      !isPowerIn(strips, 1, 32) || !isPowerIn(warps, 1, 32) ||
      !isPowerIn(unroll, 1, 32) || strips * (stages ? warps : 1) > 16) // C1
    return emitError() << "expected sizes in range, and powers of two";
  bool fits = stages == 0 || stages == 1;
  bool isMma = method == Method::Mma || method == Method::Wgmma;
  if (isMma)
    fits = isPowerIn(rows, stages ? 8 : 2, 128) &&
           (stages == 0 || (stages >= 2 && stages <= 8));
  if (method == Method::Wgmma)
    fits &= stages != 0 && warps >= 4;
  if (method == Method::Matrix8 || method == Method::Matrix16)
    fits = rows == 64 && warps == 8 && strips == 1 && stages == 1;
  if (!fits) // C2
    return emitError() << "expected rows and stages that suit the method";
  if (isMma && !isPowerIn(spans, 1, stages ? 1 : 8)) // C3
    return emitError() << "expected a cluster of 1, 2, 4 or 8, and no stages";
  return success();
}

LogicalResult LanguageAttr::verify(EmitError emitError, int64_t hiddenSize,
                                   int64_t vocabulary, int64_t maxPositions,
                                   DenseI32ArrayAttr, DenseI32ArrayAttr, bool,
                                   int64_t deepstack) {
  if (!isDimension(hiddenSize) || !isDimension(vocabulary) ||
      maxPositions < 1 || !isDimension(deepstack + 1)) // C1
    return emitError() << "expected positive sizes";
  return success();
}

LogicalResult PoolingAttr::verify(EmitError emitError, ArrayAttr modes, int64_t,
                                  int64_t maxTokens, bool, int64_t labels,
                                  StringRef) {
  bool areKnown = llvm::all_of(modes, [](Attribute mode) {
    auto name = dyn_cast<StringAttr>(mode);
    return name && llvm::is_contained(runtime::kPoolingNames, name.getValue());
  });
  if (!areKnown || modes.empty() == (labels == 0) || !isDimension(maxTokens) ||
      !isDimension(labels + 1)) // C1
    return emitError() << "expected known modes or else labels, and positive "
                          "sizes";
  return success();
}

LogicalResult TowerAttr::verify(EmitError emitError, int64_t patchSize,
                                int64_t merge, int64_t embeddingSize,
                                int64_t imageSize, bool classToken,
                                int64_t deepstack) {
  if (!llvm::all_of(ArrayRef{patchSize, merge, embeddingSize, imageSize + 1,
                             deepstack + 1},
                    isDimension) ||
      imageSize % (patchSize * merge) != 0 || (classToken && merge == 1)) // C1
    return emitError() << "expected positive sizes, an image of whole tokens, "
                          "and with a class token to merge patches";
  return success();
}

LogicalResult PlaceAttr::verify(EmitError emitError, Memory, int64_t offset,
                                int64_t stride) {
  if (offset < 0 || stride < 0) // C1
    return emitError() << "expected no negative offset or stride";
  return success();
}

LogicalResult CacheType::verify(EmitError emitError, int64_t heads,
                                int64_t size, bool isLocal, int64_t window,
                                int64_t bits, int64_t latent) {
  constexpr int64_t kMost = 1024;
  if (std::min(heads, size) < 1 || std::max(heads, size) > kMost) // C1
    return emitError() << "expected at most " << kMost << " heads of at most "
                       << kMost;
  if ((bits != 8 && bits != 16 && (bits != 32 || !isLocal)) || window < 0 ||
      window > INT32_MAX || (isLocal && window != 0)) // C2
    return emitError() << "expected 8 or 16 bits, and a window only in a "
                          "state, which cannot have 32";
  if (latent < 0 || latent > size || (latent != 0 && bits != 16)) // C3
    return emitError() << "expected latent values of 16 bits, within the keys";
  return success();
}

runtime::PageGroup CacheType::getGroup() const {
  return {{getSize(), getBits() / 8, getLatent() != 0 ? 0 : getSize()},
          getWindow() != 0 ? getWindow() : INT32_MAX,
          getHeads()};
}

LogicalResult RecurrentType::verify(EmitError emitError, int64_t floats) {
  if (floats < 0 || floats > int64_t(1) << 32) // C1
    return emitError() << "expected a recurrent state of at most 2^32 floats";
  return success();
}

int64_t RecurrentType::getBytes() const {
  return roundUp(4 * getFloats(), kCacheLineBytes);
}
