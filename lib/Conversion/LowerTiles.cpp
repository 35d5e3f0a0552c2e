//===- LowerTiles.cpp - Tile ops by the target's table --------------------===//

#include "qfuse/Conversion/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "qfuse/Target/Target.h"
#include "llvm/ADT/TypeSwitch.h"

namespace qfuse {
#define GEN_PASS_DEF_LOWERTILESPASS
#include "qfuse/Conversion/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {

/// Lowers the tile ops of one function.
class Lowering : public ImplicitLocOpBuilder {
public:
  Lowering(func::FuncOp function, CodeTarget target, SymbolTable &symbols)
      : ImplicitLocOpBuilder(function.getLoc(), function.getContext()),
        isa(*target.machine), isEmulated(target.isEmulated()),
        symbols(symbols) {}

  /// Each returns the op's replacement, or null if it needs none.
  Value lower(UnpackOp op);
  Value lower(DotOp op);
  Value lower(WidenOp op);
  Value lower(RescaleOp op);
  Value lower(arith::ExtFOp op);

private:
  Value defineDot(Value sums, Value codes, Value values);
  Value defineWiden(Value sums, int64_t shift);
  Value callDefinition(DotOp op);
  Value extendHalves(Value bits, VectorType floats);

  /// The same bits, as integers of this width.
  Value as(unsigned width, Value vector);
  /// Applies `Op` to `vector` and a constant.
  template <typename Op>
  Value apply(Value vector, int64_t constant) {
    return createOrFold<Op>(vector, splat(vector.getType(), constant));
  }
  Value splat(Type type, int64_t value);
  /// The low or high half of each element, sign-extended.
  Value signedHalf(Value vector, bool high);

  Value callIntrinsic(StringRef name, Type result, ValueRange operands);
  Value pin(Value sums);
  bool isRegister(Value vector) const;

  const InstructionSet &isa;
  bool isEmulated;
  SymbolTable &symbols;
};

} // namespace

static int64_t bitsIn(Value vector) {
  auto type = cast<VectorType>(vector.getType());
  return type.getNumElements() * type.getElementTypeBitWidth();
}

static unsigned elementBits(Value vector) {
  return cast<VectorType>(vector.getType()).getElementTypeBitWidth();
}

bool Lowering::isRegister(Value vector) const {
  return !isEmulated && bitsIn(vector) == 32 * isa.lanes;
}

Value Lowering::as(unsigned width, Value vector) {
  return createOrFold<vector::BitCastOp>(
      VectorType::get(bitsIn(vector) / width, getIntegerType(width)), vector);
}

Value Lowering::splat(Type type, int64_t value) {
  auto vector = cast<VectorType>(type);
  APInt element(vector.getElementTypeBitWidth(), value, /*isSigned=*/true,
                /*implicitTrunc=*/true);
  return arith::ConstantOp::create(*this,
                                   DenseElementsAttr::get(vector, element));
}

Value Lowering::signedHalf(Value vector, bool high) {
  unsigned half = elementBits(vector) / 2;
  return apply<arith::ShRSIOp>(
      high ? vector : apply<arith::ShLIOp>(vector, half), half);
}

Value Lowering::callIntrinsic(StringRef name, Type result,
                              ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(*this, result, getStringAttr(name),
                                       operands)
      .getResult(0);
}

/// LLVM would reassociate and reorder chains of plain additions, and then
/// spill. An empty instruction with side effects keeps the generator's order.
Value Lowering::pin(Value sums) {
  if (!isRegister(sums))
    return sums;
  return LLVM::InlineAsmOp::create(
             *this, sums.getType(), sums, /*asm_string=*/"", isa.pinConstraint,
             /*has_side_effects=*/true, /*is_align_stack=*/false,
             LLVM::TailCallKind::None, /*asm_dialect=*/nullptr,
             /*operand_attrs=*/nullptr)
      .getRes();
}

// x86 cannot shift bytes, so this shifts pairs of them and masks.
Value Lowering::lower(UnpackOp op) {
  Value codes;
  int64_t place = 0;
  for (auto [line, shift, width] :
       llvm::zip(op.getLines(), op.getShifts(), op.getWidths())) {
    if (width == 8)
      return line;
    Value field = shift >= place
                      ? apply<arith::ShRUIOp>(as(16, line), shift - place)
                      : apply<arith::ShLIOp>(as(16, line), place - shift);
    field = apply<arith::AndIOp>(field, (((1 << width) - 1) << place) * 0x0101);
    codes = codes ? arith::OrIOp::create(*this, codes, field) : field;
    place += width;
  }
  return as(8, codes);
}

Value Lowering::defineDot(Value sums, Value codes, Value values) {
  // The product of two bytes is exact in 16 bits.
  Value low = apply<arith::AndIOp>(as(16, codes), 0xff);
  Value even =
      arith::MulIOp::create(*this, low, signedHalf(as(16, values), false));
  Value high = apply<arith::ShRUIOp>(as(16, codes), 8);
  Value odd =
      arith::MulIOp::create(*this, high, signedHalf(as(16, values), true));
  if (elementBits(sums) == 16)
    return arith::AddIOp::create(
        *this, sums,
        callIntrinsic("llvm.sadd.sat", even.getType(), {even, odd}));
  for (Value products : {even, odd})
    sums = arith::AddIOp::create(*this, sums, defineWiden(products, 0));
  return sums;
}

Value Lowering::defineWiden(Value sums, int64_t shift) {
  Value low = signedHalf(as(32, sums), false);
  return apply<arith::ShLIOp>(
      arith::AddIOp::create(*this, low, signedHalf(as(32, sums), true)), shift);
}

/// Inlining the definition into an unrolled tile would take seconds to compile.
Value Lowering::callDefinition(DotOp op) {
  std::string name = formatv("dot.i{0}x{1}", elementBits(op.getSums()),
                             op.getType().getNumElements());
  auto definition = symbols.lookup<func::FuncOp>(name);
  if (!definition) {
    InsertionGuard guard(*this);
    clearInsertionPoint();
    definition = func::FuncOp::create(
        *this, name, getFunctionType(op->getOperandTypes(), op.getType()));
    definition.setPrivate();
    definition.setNoInline(true);
    getDialect(op).getIsaAttrHelper().setAttr(definition,
                                              getStringAttr(isa.name));
    symbols.insert(definition);
    setInsertionPointToStart(definition.addEntryBlock());
    ValueRange a = definition.getArguments();
    func::ReturnOp::create(*this, defineDot(a[0], a[1], a[2]));
  }
  return func::CallOp::create(*this, definition, op->getOperands())
      .getResult(0);
}

Value Lowering::lower(DotOp op) {
  if (isEmulated)
    return callDefinition(op);
  const DotInstruction &dot = isa.dot;
  bool isNative = isRegister(op) && elementBits(op) == dot.sumBits &&
                  !dot.intrinsic.empty();
  if (isNative && dot.accumulates)
    return callIntrinsic(dot.intrinsic, op.getType(), op->getOperands());

  Value sums = isNative
                   ? arith::AddIOp::create(
                         *this, op.getSums(),
                         callIntrinsic(dot.intrinsic, op.getType(),
                                       {op.getCodes(), op.getValues()}))
                   : defineDot(op.getSums(), op.getCodes(), op.getValues());
  return pin(sums);
}

Value Lowering::lower(WidenOp op) {
  int64_t shift = op.getShiftAttr().getInt();
  Value sums = op.getSums();
  Value wide = !isRegister(op) || isa.dot.widenIntrinsic.empty()
                   ? defineWiden(sums, shift)
                   : callIntrinsic(isa.dot.widenIntrinsic, op.getType(),
                                   {sums, splat(sums.getType(), 1 << shift)});
  return pin(createOrFold<arith::AddIOp>(wide, op.getDots()));
}

Value Lowering::lower(RescaleOp op) {
  Value dots = op.getDots();
  if (dots.getType() != op.getType())
    dots = arith::SIToFPOp::create(*this, op.getType(), dots);
  return vector::FMAOp::create(*this, dots, op.getScale(), op.getTotal());
}

/// From the bits of f16 values, zero-extended, to the bits of f32 ones.
Value Lowering::extendHalves(Value bits, VectorType floats) {
  constexpr int64_t kRebias = (127 - 15) << 23;
  auto choose = [&](Value rest, int64_t limit, Value below, Value otherwise) {
    Value isBelow = arith::CmpIOp::create(*this, arith::CmpIPredicate::slt,
                                          rest, splat(rest.getType(), limit));
    return arith::SelectOp::create(*this, isBelow, below, otherwise);
  };
  Value rest = apply<arith::AndIOp>(bits, 0x7fff);
  Value normal = apply<arith::AddIOp>(apply<arith::ShLIOp>(rest, 13), kRebias);
  Value unit = arith::ConstantOp::create(
      *this, DenseElementsAttr::get(floats, 0x1p-24F));
  Value subnormal =
      as(32, arith::MulFOp::create(
                 *this, arith::SIToFPOp::create(*this, floats, rest), unit));
  Value large =
      choose(rest, 0x7c00, normal, apply<arith::AddIOp>(normal, kRebias));
  Value sign = apply<arith::ShLIOp>(apply<arith::AndIOp>(bits, 0x8000), 16);
  return arith::OrIOp::create(*this, sign,
                              choose(rest, 0x0400, subnormal, large));
}

// Left to LLVM, these would call the compiler's support library.
Value Lowering::lower(arith::ExtFOp op) {
  auto floats = dyn_cast<VectorType>(op.getType());
  Type from = getElementTypeOrSelf(op.getIn());
  bool lacksInstruction = from.isBF16() || (from.isF16() && !isa.convertsF16);
  if (!floats || floats.getRank() != 1 || !floats.getElementType().isF32() ||
      !lacksInstruction)
    return nullptr;
  Value bits = arith::ExtUIOp::create(*this, floats.clone(getI32Type()),
                                      as(16, op.getIn()));
  return vector::BitCastOp::create(*this, floats,
                                   from.isBF16()
                                       ? apply<arith::ShLIOp>(bits, 16)
                                       : extendHalves(bits, floats));
}

namespace {
struct LowerTiles : qfuse::impl::LowerTilesPassBase<LowerTiles> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void LowerTiles::runOnOperation() {
  SymbolTable symbols(getOperation());
  for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
    std::optional<CodeTarget> target = CodeTarget::of(function);
    if (!target)
      return signalPassFailure();
    Lowering lowering(function, *target, symbols);
    function.walk([&](Operation *op) {
      lowering.setInsertionPoint(op);
      Value replacement =
          llvm::TypeSwitch<Operation *, Value>(op)
              .Case<UnpackOp, DotOp, WidenOp, RescaleOp, arith::ExtFOp>(
                  [&](auto tileOp) { return lowering.lower(tileOp); })
              .Default(Value());
      if (!replacement)
        return;
      op->getResult(0).replaceAllUsesWith(replacement);
      op->erase();
    });
  }
}
