//===- MatrixProduct.cpp - Multiplying with cooperative matrices ----------===//
//
// All threads put one step group into shared memory in f16: the inputs, and the
// codes less their centre. Then each of the first eight subgroups multiplies a
// square of the tile. So any size of subgroup up to 32 will do.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/GPU/LaneWeights.h"
#include "qfuse/CodeGen/GPU/Product.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/SPIRV/IR/SPIRVOps.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;
using Use = spirv::CooperativeMatrixUseKHR;

/// One step group in f16. The extra piece puts lines into different banks.
static constexpr int64_t kMatrixLineBytes =
    2 * kFragmentStepGroupSize + kPieceBytes;
/// The rows and the channels of one subgroup.
static constexpr int64_t kSquare = 32;

namespace {
class MatrixProduct {
public:
  explicit MatrixProduct(const Product &product)
      : product(product), b(product.b), plan(product.plan),
        side(plan.tile.method == Method::Matrix8 ? 8 : 16),
        count(kSquare / side) {}

  Address build();

private:
  Type getType(Use use);
  Value point(Address address);
  Value load(Use use, Address address, int64_t strideBytes);
  Value fill(Use use, double value);
  void stage(Address strip, Value stepGroup);
  Values multiplyBlock(Value block);
  void addBlock(Value block, MutableArrayRef<Value> totals);

  const Product &product;
  DeviceBuilder &b;
  const GpuPlan &plan;
  /// A matrix's side, and the matrices along a side of the square.
  int64_t side, count;
  Address table, inputs, weights, factors;
  Value firstRow, firstChannel;
};
} // namespace

Type MatrixProduct::getType(Use use) {
  return spirv::CooperativeMatrixType::get(
      use == Use::MatrixAcc ? b.getF32Type() : b.getF16Type(), side, side,
      spirv::Scope::Subgroup, use);
}

Value MatrixProduct::point(Address address) {
  return b.pointTo(
      spirv::PointerType::get(b.getI32Type(), spirv::StorageClass::Workgroup),
      address);
}

Value MatrixProduct::load(Use use, Address address, int64_t strideBytes) {
  using Layout = spirv::CooperativeMatrixLayoutKHR;
  return spirv::KHRCooperativeMatrixLoadOp::create(
      b, getType(use), point(address),
      use == Use::MatrixB ? Layout::ColumnMajor : Layout::RowMajor,
      b.word(strideBytes / 4),
      b.getAttr<spirv::MemoryAccessAttr>(
          spirv::MemoryAccess::NonPrivatePointer),
      /*alignment=*/nullptr);
}

Value MatrixProduct::fill(Use use, double value) {
  auto type = cast<spirv::CooperativeMatrixType>(getType(use));
  return spirv::CompositeConstructOp::create(
      b, type, b.splat(type.getElementType(), value));
}

void MatrixProduct::stage(Address strip, Value stepGroup) {
  LaneWeights own(b, plan, table, strip, stepGroup, b.lane);
  constexpr int64_t kPieces = kFragmentStepGroupSize / kPieceSize;
  b.spread(plan.tile.rows * kPieces, [&](Value task) {
    Value row = b.div(task, kPieces), piece = b.rem(task, kPieces);
    Value start = b.mul(stepGroup, kFragmentStepGroupSize);
    Values x = product.readInputs(row, b.add(start, b.mul(piece, kPieceSize)),
                                  kPieceSize),
           pairs;
    for (int64_t first = 0; first < kPieceSize; first += 2)
      pairs.push_back(b.packPair(x[first], x[first + 1], FloatKind::F16,
                                 /*isExact=*/bool(product.locateInput)));
    b.put(pairs, b.advance(b.advance(inputs, row, kMatrixLineBytes), piece,
                           kPieceBytes));
  });

  Value lane = b.rem(b.lane, kChannelLanes);
  Value first = b.mul(b.div(b.thread, kChannelLanes), 2);
  Address line =
      b.advance(b.advance(weights, first, kMatrixLineBytes), lane, 4);
  for (int64_t channel : {0, 1})
    for (int64_t place = 0; place < kLaneSize; place += 2) {
      Value low = own.getValue(place, channel),
            high = own.getValue(place + 1, channel);
      b.put(b.packPair(low, high, FloatKind::F16, /*isExact=*/true),
            line +
                (channel * kMatrixLineBytes + 2 * LaneWeights::findK(place)));
    }
  b.when(b.isZero(lane), [&] {
    for (int64_t block : llvm::seq(plan.blocksPerStepGroup())) {
      Address scales =
          b.advance(factors + 8 * block * plan.channels(), first, 4);
      b.put({own.getScale(block, 0), own.getScale(block, 1)}, scales);
      if (plan.hasOffsetTerm())
        b.put({own.getOffset(block, 0), own.getOffset(block, 1)},
              scales + 4 * plan.channels());
    }
  });
}

/// Returns the products of the square, and then with a bias each row's sums.
Values MatrixProduct::multiplyBlock(Value block) {
  int64_t cells = count * count;
  Values dots(cells + (plan.hasOffsetTerm() ? count : 0),
              fill(Use::MatrixAcc, 0));
  b.loop(b.index(0), b.index(plan.layout.block), side, dots, [&](Value k) {
    k = b.add(k, b.mul(block, plan.layout.block));
    auto loadAll = [&](Use use, Address lines, Value first) {
      lines = b.advance(b.advance(lines, first, kMatrixLineBytes), k, 2);
      return llvm::map_to_vector(llvm::seq(count), [&](int64_t next) {
        return load(use, lines + next * side * kMatrixLineBytes,
                    kMatrixLineBytes);
      });
    };
    Values x = loadAll(Use::MatrixA, inputs, firstRow),
           w = loadAll(Use::MatrixB, weights, firstChannel);
    for (int64_t cell : llvm::seq(std::ssize(dots)))
      dots[cell] = spirv::KHRCooperativeMatrixMulAddOp::create(
          b, x[cell < cells ? cell / count : cell - cells],
          cell < cells ? w[cell % count] : fill(Use::MatrixB, 1), dots[cell]);
  });
  return dots;
}

// Nothing says which lane has which element of a matrix. So the scales become a
// matrix too, by a load whose rows all lie in one place.
void MatrixProduct::addBlock(Value block, MutableArrayRef<Value> totals) {
  Values dots = multiplyBlock(block);
  Address scales = b.advance(b.advance(factors, firstChannel, 4), block,
                             8 * plan.channels());
  for (int64_t column : llvm::seq(count)) {
    auto addScaled = [&](Address address, function_ref<Value(int64_t)> get) {
      Value factor = load(Use::MatrixAcc, address + 4 * column * side, 0);
      for (int64_t row : llvm::seq(count)) {
        Value &total = totals[row * count + column];
        total = spirv::FAddOp::create(
            b, total, spirv::FMulOp::create(b, factor, get(row)));
      }
    };
    if (plan.hasOffsetTerm())
      addScaled(scales + 4 * plan.channels(),
                [&](int64_t row) { return dots[count * count + row]; });
    addScaled(scales, [&](int64_t row) { return dots[row * count + column]; });
  }
}

Address MatrixProduct::build() {
  int64_t across = plan.channels() / kSquare;
  Value subgroup = gpu::SubgroupIdOp::create(b, /*upper_bound=*/nullptr);
  Value hasSquare =
      b.less(subgroup, b.index(across * plan.tile.rows / kSquare));
  firstRow = b.mul(b.div(subgroup, across), kSquare);
  firstChannel = b.mul(b.rem(subgroup, across), kSquare);
  Values totals(count * count, fill(Use::MatrixAcc, 0));
  {
    DeviceBuilder::Scope scope(b);
    table = LaneWeights::buildTable(b, plan);
    inputs = b.takeShared(plan.tile.rows * kMatrixLineBytes);
    weights = b.takeShared(plan.channels() * kMatrixLineBytes);
    factors = b.takeShared(8 * plan.blocksPerStepGroup() * plan.channels());
    b.barrier();
    Address strip = product.locateOwnStrips().front();
    b.loop(b.index(0), b.index(plan.fragments.stepGroups), 1, totals,
           [&](Value stepGroup) {
             stage(strip, stepGroup);
             b.barrier();
             Value blocks = b.select(
                 hasSquare, b.index(plan.blocksPerStepGroup()), b.index(0));
             b.loop(b.index(0), blocks, 1, totals,
                    [&](Value block) { addBlock(block, totals); });
             b.barrier();
           });
  }
  Address result = b.takeShared(plan.totalsBytes());
  b.when(hasSquare, [&] {
    Address first =
        product.locateTotal(result, nullptr, firstRow, firstChannel);
    for (int64_t cell : llvm::seq(count * count))
      spirv::KHRCooperativeMatrixStoreOp::create(
          b,
          point(first +
                4 * side * (cell / count * plan.totalsPitch() + cell % count)),
          totals[cell], spirv::CooperativeMatrixLayoutKHR::RowMajor,
          b.word(plan.totalsPitch()),
          b.getAttr<spirv::MemoryAccessAttr>(
              spirv::MemoryAccess::NonPrivatePointer),
          /*alignment=*/nullptr);
  });
  return result;
}

Address qfuse::multiplyMatrices(const Product &product) {
  return MatrixProduct(product).build();
}
