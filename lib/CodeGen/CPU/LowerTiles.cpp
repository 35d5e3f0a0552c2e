//===- LowerTiles.cpp - Tile ops by the target's table --------------------===//

#include "qfuse/CodeGen/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "qfuse/CodeGen/CPU/Definitions.h"
#include "qfuse/Target/Target.h"
#include "llvm/ADT/TypeSwitch.h"

namespace qfuse {
#define GEN_PASS_DEF_LOWERTILESPASS
#include "qfuse/CodeGen/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {

/// Lowers the tile ops of one function.
class Lowering : public Definitions {
public:
  Lowering(func::FuncOp function, CodeTarget target, SymbolTable &symbols)
      : Definitions(function.getLoc(), function.getContext()),
        isa(*target.machine), isEmulated(target.isEmulated()),
        symbols(symbols) {}

  /// Each returns the op's replacement, or null if it needs none.
  Value lower(UnpackOp op);
  Value lower(PermuteOp op);
  Value lower(DotOp op);
  Value lower(MatrixDotOp op);
  Value lower(PairDotOp op);
  Value lower(WidenOp op);
  Value lower(RescaleOp op);
  Value lower(arith::ExtFOp op);
  Value lower(arith::TruncFOp op);

private:
  Value callDefinition(Operation *op, const std::string &name,
                       function_ref<Value(ValueRange)> define);
  Value permuteFloats(PermuteOp op);
  Value addShortProducts(Value sums, Value weights, Value values);
  Value moveBits(Value line, int64_t from, int64_t to, int64_t mask);
  Value joinFields(UnpackOp op, size_t first, bool inBothNibbles);
  Value hide(Value vector, bool keepsOrder);
  Value pin(Value sums);
  /// How many registers a vector takes; 0 under emulation, which leaves
  /// registers to LLVM.
  int64_t registersIn(Value vector) const;

  const InstructionSet &isa;
  bool isEmulated;
  SymbolTable &symbols;
};

} // namespace

int64_t Lowering::registersIn(Value vector) const {
  int64_t size = sizeInBits(vector), one = 32 * isa.lanes;
  return isEmulated || size % one != 0 ? 0 : size / one;
}

/// Passes a register through an empty instruction, which LLVM cannot see into.
Value Lowering::hide(Value vector, bool keepsOrder) {
  if (registersIn(vector) != 1)
    return vector;
  return LLVM::InlineAsmOp::create(
             *this, vector.getType(), vector, /*asm_string=*/"",
             isa.pinConstraint,
             /*has_side_effects=*/keepsOrder, /*is_align_stack=*/false,
             LLVM::TailCallKind::None, /*asm_dialect=*/nullptr,
             /*operand_attrs=*/nullptr)
      .getRes();
}

/// LLVM would reassociate and reorder chains of plain additions, and then
/// spill. This keeps the generator's order.
Value Lowering::pin(Value sums) {
  if (registersIn(sums) == 2) {
    int64_t all = sizeInBits(sums) / elementBits(sums);
    auto pinPart = [&](int64_t begin, int64_t end) {
      return pin(vector::ShuffleOp::create(
          *this, sums, sums, llvm::to_vector(llvm::seq(begin, end))));
    };
    Value low = pinPart(0, all / 2), high = pinPart(all / 2, all);
    return vector::ShuffleOp::create(*this, low, high,
                                     llvm::to_vector(llvm::seq(all)));
  }
  return hide(sums, /*keepsOrder=*/true);
}

/// Shifts each byte so that bit `from` becomes bit `to`, and masks it. Where
/// bytes cannot be shifted, the mask clears what a pair of them mixes.
Value Lowering::moveBits(Value line, int64_t from, int64_t to, int64_t mask) {
  Value units = as(isa.shiftsBytes ? 8 : 16, line);
  return apply<arith::AndIOp>(from >= to
                                  ? apply<arith::ShRUIOp>(units, from - to)
                                  : apply<arith::ShLIOp>(units, to - from),
                              mask * 0x0101);
}

/// Concatenates the fields from `first` on, from bit 0 up.
Value Lowering::joinFields(UnpackOp op, size_t first, bool inBothNibbles) {
  Value joined;
  int64_t place = 0;
  for (auto [line, shift, width] : llvm::drop_begin(
           llvm::zip(op.getLines(), op.getShifts(), op.getWidths()), first)) {
    int64_t mask = ((1 << width) - 1) << place;
    Value field = inBothNibbles ? moveBits(line, shift % 4, place, mask * 0x11)
                                : moveBits(line, shift, place, mask);
    joined = joined ? arith::OrIOp::create(*this, joined, field) : field;
    place += width;
  }
  return joined;
}

// An even step and the next lie alike in the two nibbles of each line. Where it
// pays, this joins their narrow fields for both, and CSE does that only once.
Value Lowering::lower(UnpackOp op) {
  ArrayRef<int64_t> shifts = op.getShifts(), widths = op.getWidths();
  if (widths.front() == 8)
    return op.getLines().front();
  int64_t nibble = shifts.front() / 4 * 4;
  size_t whole = widths.front() == 4 ? 1 : 0, narrow = widths.size() - whole;
  bool liesInNibble = llvm::sum_of(widths.drop_front(whole)) <= 4 &&
                      llvm::all_of(llvm::zip(shifts, widths), [&](auto field) {
                        auto [shift, width] = field;
                        return shift >= nibble && shift + width <= nibble + 4;
                      });
  bool pays = narrow > 1 || (narrow == 1 && whole == 1 && isa.mergesBits);
  if (!liesInNibble || !pays)
    return as(8, joinFields(op, 0, /*inBothNibbles=*/false));

  // Hidden, or LLVM would undo the sharing to save a mask.
  Value both = hide(joinFields(op, whole, /*inBothNibbles=*/true), false);
  if (whole == 0)
    return as(8, moveBits(both, nibble, 0, 0x0f));
  Value low = moveBits(op.getLines().front(), nibble, 0, 0x0f);
  return as(8,
            arith::OrIOp::create(*this, low, moveBits(both, nibble, 4, 0xf0)));
}

/// Calls the op's portable definition, since inlining it into an unrolled tile
/// would take seconds to compile.
Value Lowering::callDefinition(Operation *op, const std::string &name,
                               function_ref<Value(ValueRange)> define) {
  auto definition = symbols.lookup<func::FuncOp>(name);
  if (!definition) {
    InsertionGuard guard(*this);
    clearInsertionPoint();
    definition = func::FuncOp::create(
        *this, name,
        getFunctionType(op->getOperandTypes(), op->getResultTypes()));
    definition.setPrivate();
    definition.setNoInline(true);
    getDialect(op).getIsaAttrHelper().setAttr(definition,
                                              getStringAttr(isa.name));
    symbols.insert(definition);
    setInsertionPointToStart(definition.addEntryBlock());
    func::ReturnOp::create(*this, define(definition.getArguments()));
  }
  return func::CallOp::create(*this, definition, op->getOperands())
      .getResult(0);
}

Value Lowering::permuteFloats(PermuteOp op) {
  Value table = op.getTable(), codes = op.getCodes();
  SmallVector<Value> parts;
  for (int64_t first = 0; first < 16; first += isa.lanes)
    parts.push_back(createOrFold<vector::ShuffleOp>(
        table, table, llvm::to_vector(llvm::seq(first, first + isa.lanes))));
  if (isa.permute.floatsByBytes) {
    Value starts =
        apply<arith::MulIOp>(apply<arith::AndIOp>(codes, 15), 0x04040404);
    parts.push_back(apply<arith::OrIOp>(starts, 0x03020100));
    for (Value &part : parts)
      part = as(8, part);
    return vector::BitCastOp::create(
        *this, op.getType(),
        callIntrinsic(isa.permute.floats, parts.front().getType(), parts));
  }
  for (Value &part : parts)
    part = callIntrinsic(isa.permute.floats, op.getType(), {part, codes});
  if (parts.size() == 1)
    return parts.front();
  // A blend reads the top bit.
  return chooseBelow(apply<arith::ShLIOp>(codes, 28), 0, parts[1], parts[0]);
}

Value Lowering::lower(PermuteOp op) {
  Value table = op.getTable();
  int64_t size = op.getTable().getType().getNumElements();
  StringRef intrinsic = elementBits(op) == 32   ? isa.permute.floats
                        : elementBits(op) == 16 ? isa.permute.shorts
                                                : isa.permute.bytes;
  if (registersIn(op) != 1 || intrinsic.empty())
    return callDefinition(
        op,
        formatv("permute.{0}.{1}x{2}.{3}", isa.name, elementBits(op),
                op.getType().getNumElements(), size),
        [&](ValueRange a) { return definePermute(a[0], a[1]); });
  if (elementBits(op) == 32)
    return permuteFloats(op);
  table = createOrFold<vector::ShuffleOp>(
      table, table,
      llvm::map_to_vector(llvm::seq(op.getType().getNumElements()),
                          [&](int64_t index) { return index % size; }));
  return callIntrinsic(intrinsic, op.getType(), {table, op.getCodes()});
}

Value Lowering::lower(DotOp op) {
  auto define = [&](ValueRange a) {
    return defineDot(a[0], a[1], a[2], op.getIsSigned());
  };
  if (isEmulated)
    return callDefinition(op,
                          formatv("dot.{0}{1}.i{2}x{3}", op.getProducts(),
                                  op.getIsSigned() ? "s" : "u", elementBits(op),
                                  op.getType().getNumElements()),
                          define);

  // Knowing that the values' halves are equal, LLVM would move the codes' upper
  // half down rather than multiply it in place.
  if (op.getProducts() == 1)
    op.getValuesMutable().assign(hide(op.getValues(), /*keepsOrder=*/false));
  const DotInstruction &dot = isa.dot;
  if (dot.intrinsic.empty() || registersIn(op) != 1 ||
      op.getProducts() != dot.products || op.getIsSigned() != dot.isSigned)
    return pin(define(op->getOperands()));
  if (dot.isRelaxed)
    return pin(callIntrinsic(dot.intrinsic, op.getType(),
                             {op.getValues(), op.getCodes(), op.getSums()}));
  if (dot.accumulates)
    return callIntrinsic(dot.intrinsic, op.getType(), op->getOperands());
  Value products = callIntrinsic(dot.intrinsic, op.getType(),
                                 {op.getCodes(), op.getValues()});
  return pin(arith::AddIOp::create(*this, op.getSums(), products));
}

Value Lowering::lower(MatrixDotOp op) {
  if (isa.dot.matrixIntrinsic.empty())
    return callDefinition(op, "matrix_dot", [&](ValueRange a) {
      return defineMatrixDot(a[0], a[1], a[2]);
    });
  return callIntrinsic(isa.dot.matrixIntrinsic, op.getType(),
                       op->getOperands());
}

Value Lowering::addShortProducts(Value sums, Value weights, Value values) {
  const DotInstruction &dot = isa.dot;
  if (dot.accumulates)
    return callIntrinsic(dot.shortIntrinsic, sums.getType(),
                         {sums, weights, values});
  return pin(createOrFold<arith::AddIOp>(
      callIntrinsic(dot.shortIntrinsic, sums.getType(), {weights, values}),
      sums));
}

Value Lowering::lower(PairDotOp op) {
  auto define = [&](ValueRange a) { return definePairDot(a[0], a[1], a[2]); };
  if (op.getType().getElementType().isF32())
    return isa.dot.pairIntrinsic.empty() || registersIn(op) != 1
               ? define(op->getOperands())
               : callIntrinsic(isa.dot.pairIntrinsic, op.getType(),
                               op->getOperands());
  if (isa.dot.shortIntrinsic.empty() || registersIn(op) != 1)
    return callDefinition(
        op,
        formatv("pair_dot.{0}.x{1}", isa.name, op.getType().getNumElements()),
        define);
  return addShortProducts(op.getSums(), op.getWeights(), op.getValues());
}

Value Lowering::lower(WidenOp op) {
  const DotInstruction &dot = isa.dot;
  Value sums = op.getSums();
  bool isRegister = registersIn(op) == 1;
  if (isRegister && !dot.shortIntrinsic.empty())
    return addShortProducts(op.getDots(), sums, splat(sums.getType(), 1));
  Value wide = isRegister && !dot.widenIntrinsic.empty()
                   ? callIntrinsic(dot.widenIntrinsic, op.getType(), sums)
                   : addPairsWide(sums);
  return pin(createOrFold<arith::AddIOp>(wide, op.getDots()));
}

Value Lowering::lower(RescaleOp op) {
  Value dots = op.getDots();
  if (dots.getType() != op.getType())
    dots = arith::SIToFPOp::create(*this, op.getType(), dots);
  return vector::FMAOp::create(*this, dots, op.getScale(), op.getTotal());
}

// Conversions of 16-bit floats are lowered here, since LLVM would call the
// compiler's support library.
Value Lowering::lower(arith::ExtFOp op) {
  auto floats = dyn_cast<VectorType>(op.getType());
  Type from = getElementTypeOrSelf(op.getIn());
  bool lacksInstruction = from.isBF16() || (from.isF16() && !isa.convertsF16);
  if (!floats || floats.getRank() != 1 || !floats.getElementType().isF32() ||
      !lacksInstruction)
    return nullptr;
  return from.isF16() && isa.keepsSubnormals ? extendF16ByScaling(op.getIn())
                                             : extendToF32(op.getIn());
}

Value Lowering::lower(arith::TruncFOp op) {
  auto halves = dyn_cast<VectorType>(op.getType());
  if (!halves || halves.getRank() != 1 ||
      !getElementTypeOrSelf(op.getIn()).isF32())
    return nullptr;
  if (halves.getElementType().isBF16())
    return roundToBF16(op.getIn());
  return halves.getElementType().isF16() && !isa.convertsF16
             ? roundToF16(op.getIn())
             : nullptr;
}

namespace {
struct LowerTiles : qfuse::impl::LowerTilesPassBase<LowerTiles> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void LowerTiles::runOnOperation() {
  if (Target::isGpu(getOperation()))
    return;
  SymbolTable symbols(getOperation());
  for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
    std::optional<CodeTarget> target = CodeTarget::of(function);
    if (!target)
      return signalPassFailure();
    if (target->shape->hasAmx && target->isEmulated())
      defineAmxOps(function);
    Lowering lowering(function, *target, symbols);
    function.walk([&](Operation *op) {
      lowering.setInsertionPoint(op);
      Value replacement =
          llvm::TypeSwitch<Operation *, Value>(op)
              .Case<UnpackOp, PermuteOp, DotOp, MatrixDotOp, PairDotOp, WidenOp,
                    RescaleOp, arith::ExtFOp, arith::TruncFOp>(
                  [&](auto tileOp) { return lowering.lower(tileOp); })
              .Default(Value());
      if (!replacement)
        return;
      op->getResult(0).replaceAllUsesWith(replacement);
      op->erase();
    });
  }
}
