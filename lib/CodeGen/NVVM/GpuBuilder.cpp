//===- GpuBuilder.cpp - A GPU's threads and instructions ------------------===//

#include "qfuse/CodeGen/NVVM/GpuBuilder.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "qfuse/Dialect/Ops.h"

using namespace mlir;
using namespace qfuse;

void GpuBuilder::enterKernel(Block *entry) {
  enter(entry);
  block = gpu::BlockIdOp::create(*this, gpu::Dimension::x);
  thread = gpu::ThreadIdOp::create(*this, gpu::Dimension::x,
                                   getIndexAttr(plan.threads()));
  // Broadcasting the warp's number from lane 0 tells ptxas that it is uniform,
  // and so are the branches and addresses that depend on it.
  Value own = arith::IndexCastUIOp::create(*this, getI32Type(),
                                           div(thread, kWarpLanes));
  Value first =
      gpu::ShuffleOp::create(*this, own, 0, kWarpLanes, gpu::ShuffleMode::IDX)
          .getShuffleResult();
  warp = rem(arith::IndexCastUIOp::create(*this, getIndexType(), first),
             plan.tile.warps);
  lane = rem(thread, kWarpLanes);
  weights = entry->getArgument(0);
  if (const Table &table = plan.layout.scheme.table; table.isList()) {
    tableEntry = zero();
    for (uint32_t code : llvm::seq(1U << table.bits()))
      tableEntry = select(atMost(index(code), rem(lane, 1 << table.bits())),
                          splat(getF32Type(), table.valueOf(code)), tableEntry);
  }
  shared.buffer = gpu::DynamicSharedMemoryOp::create(
      *this, MemRefType::get(
                 ShapedType::kDynamic, getI8Type(), AffineMap(),
                 getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup)));
}

Type GpuBuilder::typeOf(FloatKind kind) {
  return getFloatType(getContext(), kind);
}

Value GpuBuilder::word(uint32_t bits) {
  return constant(getI32IntegerAttr(int32_t(bits)));
}

Value GpuBuilder::pairOf(float value) {
  uint32_t bits = 0;
  encodeFloats(plan.operands, {value, value},
               reinterpret_cast<uint8_t *>(&bits));
  return word(bits);
}

IndexBuilder::Values GpuBuilder::loadElements(int64_t count, Type element,
                                              Address address) {
  auto type = VectorType::get(count, element);
  Value vector = load(type, address, llvm::Align(bitsIn(type) / 8));
  Values elements;
  for (int64_t position : llvm::seq(count))
    elements.push_back(vector::ExtractOp::create(*this, vector, position));
  return elements;
}

void GpuBuilder::storeElements(ArrayRef<Value> elements, Address address) {
  auto type = VectorType::get(std::ssize(elements), elements.front().getType());
  store(vector::FromElementsOp::create(*this, type, elements), address,
        llvm::Align(bitsIn(type) / 8));
}

Value GpuBuilder::asFloats(Value pair, FloatKind kind) {
  return bitcast(
      vector::BroadcastOp::create(*this, vectorOf(4, getI32Type()), pair),
      typeOf(kind));
}

Value GpuBuilder::asPair(Value floats) {
  return vector::ExtractOp::create(*this, bitcast(floats, getI32Type()), 0);
}

// Inline assembly, since ptxas fuses an and with an or only if neither operand
// is a constant.
Value GpuBuilder::maskAndOr(Value bits, uint32_t mask, Value rest) {
  return LLVM::InlineAsmOp::create(
             *this, getI32Type(), ValueRange{bits, word(mask), rest},
             "lop3.b32 $0, $1, $2, $3, 0xea;", "=r,r,r,r",
             /*has_side_effects=*/false, /*is_align_stack=*/false,
             LLVM::TailCallKind::None, /*asm_dialect=*/nullptr,
             /*operand_attrs=*/nullptr)
      .getRes();
}

Value GpuBuilder::addUpLanes(Value value, int64_t lanes) {
  for (int32_t distance = 1; distance < lanes; distance *= 2)
    value = arith::AddFOp::create(*this, value,
                                  gpu::ShuffleOp::create(*this, value, distance,
                                                         kWarpLanes,
                                                         gpu::ShuffleMode::XOR)
                                      .getShuffleResult());
  return value;
}

// Uses NVVM directly, since nvgpu.mma.sync has no lowering for bf16.
GpuBuilder::Quad GpuBuilder::mma(Quad weights, ArrayRef<Value> activations,
                                 Quad sums) {
  bool isF16 = plan.operands == FloatKind::F16;
  auto asOperands = [&](ArrayRef<Value> pairs) {
    return llvm::map_to_vector(pairs, [&](Value pair) {
      return isF16 ? asFloats(pair, FloatKind::F16) : pair;
    });
  };
  Values a = asOperands(weights), b = asOperands(activations);
  NVVM::MMATypes type = isF16 ? NVVM::MMATypes::f16 : NVVM::MMATypes::bf16;
  Value result = NVVM::MmaOp::create(
      *this,
      LLVM::LLVMStructType::getLiteral(getContext(),
                                       SmallVector<Type>(4, getF32Type())),
      a, b, ArrayRef<Value>(sums), ArrayRef{kMmaChannels, kMmaRows, kMmaDepth},
      /*b1Op=*/std::nullopt, /*intOverflow=*/std::nullopt,
      std::array{type, type},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  for (auto [position, sum] : llvm::enumerate(sums))
    sum = LLVM::ExtractValueOp::create(*this, result, position);
  return sums;
}

void GpuBuilder::copyAsync(Address to, Address from, Value bytes,
                           bool isReused) {
  Value target = indexOf(to), source = indexOf(from);
  nvgpu::DeviceAsyncCopyOp::create(
      *this, to.buffer, target, from.buffer, source, getIndexAttr(kPieceBytes),
      bytes,
      /*bypassL1=*/isReused ? nullptr : getUnitAttr());
}

// Uses NVVM directly: nvgpu's groups take tokens, which a conditional copy
// cannot give.
void GpuBuilder::commitCopies() { NVVM::CpAsyncCommitGroupOp::create(*this); }

void GpuBuilder::awaitCopies(int64_t pending) {
  NVVM::CpAsyncWaitGroupOp::create(*this, pending);
}

void GpuBuilder::syncWarp() { NVVM::SyncWarpOp::create(*this, word(~0U)); }

void GpuBuilder::syncBlock() { gpu::BarrierOp::create(*this); }
