//===- MmaBuilder.cpp - NVIDIA's own instructions -------------------------===//

#include "qfuse/CodeGen/NVVM/MmaBuilder.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace qfuse;

MmaBuilder::MmaBuilder(DeviceBuilder &b, const GpuPlan &plan)
    : b(b), plan(plan) {
  const Table &table = plan.layout.scheme.table;
  if (!table.isList())
    return;
  // Tables end at 1. In smaller units, no low term is subnormal.
  tableUnit = plan.splitsTable() ? 0x1p-14 : 1;
  tableEntry = makeEntry(0);
  for (uint32_t code : llvm::seq(1U, 1U << table.bits()))
    tableEntry =
        b.select(b.equal(b.index(code), b.rem(b.lane, 1 << table.bits())),
                 makeEntry(code), tableEntry);
}

Value MmaBuilder::makeEntry(uint32_t code) {
  auto value = float(plan.layout.scheme.table.valueOf(code) / tableUnit);
  if (!plan.splitsTable())
    return b.real(value);
  float high = 0;
  uint32_t bits = 0;
  auto *bytes = reinterpret_cast<uint8_t *>(&bits);
  encodeFloats(FloatKind::F16, value, bytes);
  decodeFloats(FloatKind::F16, bytes, high);
  encodeFloats(FloatKind::F16, value - high, bytes + 2);
  return b.word(bits);
}

Value MmaBuilder::pairOf(float value) {
  uint32_t bits = 0;
  encodeFloats(plan.operands, {value, value},
               reinterpret_cast<uint8_t *>(&bits));
  return b.word(bits);
}

Value MmaBuilder::asFloats(Value pair, FloatKind kind) {
  return b.bitcast(
      vector::BroadcastOp::create(b, VectorType::get(1, b.getI32Type()), pair),
      typeOf(kind));
}

Value MmaBuilder::asPair(Value floats) {
  return vector::ExtractOp::create(b, b.bitcast(floats, b.getI32Type()), 0);
}

// Inline assembly, since ptxas fuses an and with an or only if neither operand
// is a constant.
Value MmaBuilder::maskAndOr(Value bits, uint32_t mask, Value rest) {
  return LLVM::InlineAsmOp::create(
             b, b.getI32Type(), ValueRange{bits, b.word(mask), rest},
             "lop3.b32 $0, $1, $2, $3, 0xea;", "=r,r,r,r",
             /*has_side_effects=*/false, /*is_align_stack=*/false,
             LLVM::TailCallKind::None, /*asm_dialect=*/nullptr,
             /*operand_attrs=*/nullptr)
      .getRes();
}

Value MmaBuilder::shuffle(Value value, Value lane) {
  return gpu::ShuffleOp::create(b, value, lane, b.word(kWarpLanes),
                                gpu::ShuffleMode::IDX)
      .getShuffleResult();
}

MmaBuilder::Quad MmaBuilder::mma(Quad weights, ArrayRef<Value> activations,
                                 Quad sums) {
  bool isF16 = plan.operands == FloatKind::F16;
  auto asOperands = [&](ArrayRef<Value> pairs) {
    return llvm::map_to_vector(pairs, [&](Value pair) {
      return isF16 ? asFloats(pair, FloatKind::F16) : pair;
    });
  };
  Values left = asOperands(weights), right = asOperands(activations);
  NVVM::MMATypes type = isF16 ? NVVM::MMATypes::f16 : NVVM::MMATypes::bf16;
  Value result = NVVM::MmaOp::create(
      b,
      LLVM::LLVMStructType::getLiteral(b.getContext(),
                                       SmallVector<Type>(4, b.getF32Type())),
      left, right, ArrayRef<Value>(sums),
      ArrayRef{kMmaChannels, kMmaRows, kMmaDepth},
      /*b1Op=*/std::nullopt, /*intOverflow=*/std::nullopt,
      std::array{type, type},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  for (auto [position, sum] : llvm::enumerate(sums))
    sum = LLVM::ExtractValueOp::create(b, result, position);
  return sums;
}

Value MmaBuilder::point(Address address) {
  auto space = address.buffer ? NVVM::NVVMMemorySpace::Global
                              : NVVM::NVVMMemorySpace::Shared;
  return b.pointTo(LLVM::LLVMPointerType::get(b.getContext(), unsigned(space)),
                   address);
}

/// A "matrix descriptor" of the PTX manual. Its fields count pieces.
Value MmaBuilder::describeRows(Address rows) {
  constexpr uint64_t kSwizzles128Bytes = uint64_t(1) << 62,
                     kEightRowsApart = kSwizzleBytes / kPieceBytes << 32,
                     kUnusedStride = 1 << 16;
  Value address = LLVM::PtrToIntOp::create(b, b.getI32Type(), point(rows));
  return b.merge(arith::ExtUIOp::create(b, b.getI64Type(),
                                        b.shift(b.mask(address, 0x3ffff), 4)),
                 b.constant(b.getI64IntegerAttr(
                     kSwizzles128Bytes | kEightRowsApart | kUnusedStride)));
}

// Upstream's op takes no weights from registers. The whole group is one piece
// of assembly, so nothing can touch its registers while it is under way.
IndexBuilder::Values
MmaBuilder::wgmma(ArrayRef<std::pair<Quad, int64_t>> operands, Address rows) {
  int64_t count = 4 * plan.rowTiles();
  auto spell = [](int64_t first, int64_t size) {
    return llvm::join(llvm::map_range(llvm::seq(first, first + size),
                                      [](int64_t number) {
                                        return "$" + std::to_string(number);
                                      }),
                      ", ");
  };
  std::string text = "wgmma.fence.sync.aligned;\n";
  SmallVector<StringRef> constraints(count, "=&f");
  Values inputs;
  Value start = describeRows(rows);
  for (auto [weights, step] : operands) {
    int64_t next = count + std::ssize(inputs);
    text += formatv(
        "wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} "
        "{{{2}}, {{{3}}, ${4}, {5}, 1, 1, 0;\n",
        plan.tile.rows, plan.operands == FloatKind::F16 ? "f16" : "bf16",
        spell(0, count), spell(next, 4), next + 4, inputs.empty() ? 0 : 1);
    llvm::append_range(inputs, weights);
    inputs.push_back(b.add(
        start, b.constant(b.getI64IntegerAttr(step * kMmaDepth / kPieceSize))));
    constraints.append({"r", "r", "r", "r", "l"});
  }
  text += "wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;";
  Value all = LLVM::InlineAsmOp::create(
                  b,
                  LLVM::LLVMStructType::getLiteral(
                      b.getContext(), SmallVector<Type>(count, b.getF32Type())),
                  inputs, text, llvm::join(constraints, ",") + ",~{memory}",
                  /*has_side_effects=*/true, /*is_align_stack=*/false,
                  LLVM::TailCallKind::None, /*asm_dialect=*/nullptr,
                  /*operand_attrs=*/nullptr)
                  .getRes();
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t sum) -> Value {
    return LLVM::ExtractValueOp::create(b, all, sum);
  });
}

void MmaBuilder::publishToWgmma() {
  NVVM::FenceProxyOp::create(
      b, NVVM::ProxyKind::async_shared,
      b.getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
}

IndexBuilder::Values MmaBuilder::loadMatrices(Address row) {
  constexpr int64_t kMatrices = 4;
  Value all = NVVM::LdMatrixOp::create(
      b,
      LLVM::LLVMStructType::getLiteral(
          b.getContext(), SmallVector<Type>(kMatrices, b.getI32Type())),
      point(row), kMatrices, NVVM::MMALayout::row,
      b.getAttr<NVVM::LdStMatrixShapeAttr>(8, 8), NVVM::LdStMatrixEltType::B16);
  return llvm::map_to_vector(
      llvm::seq(kMatrices), [&](int64_t matrix) -> Value {
        return LLVM::ExtractValueOp::create(b, all, matrix);
      });
}

void MmaBuilder::copyAsync(Address to, Address from, Value bytes,
                           bool isReused) {
  Value target = point(to), source = point(from);
  NVVM::CpAsyncOp::create(b, target, source, kPieceBytes,
                          isReused ? NVVM::LoadCacheModifierKind::CA
                                   : NVVM::LoadCacheModifierKind::CG,
                          bytes);
}

void MmaBuilder::commitCopies() { NVVM::CpAsyncCommitGroupOp::create(b); }

void MmaBuilder::awaitCopies(int64_t pending) {
  NVVM::CpAsyncWaitGroupOp::create(b, pending);
}

void MmaBuilder::syncWarp() { NVVM::SyncWarpOp::create(b, b.word(~0U)); }

void MmaBuilder::syncCluster() {
  NVVM::ClusterArriveOp::create(b, /*aligned=*/nullptr);
  NVVM::ClusterWaitOp::create(b, /*aligned=*/nullptr);
}

Value MmaBuilder::getRemote(Address address, int64_t rank) {
  Value remote = NVVM::MapaOp::create(
      b,
      LLVM::LLVMPointerType::get(
          b.getContext(), unsigned(NVVM::NVVMMemorySpace::SharedCluster)),
      point(address), b.word(rank));
  return LLVM::LoadOp::create(b, b.getF32Type(), remote);
}
