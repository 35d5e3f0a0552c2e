//===- QFuseToLLVM.cpp - Generated code to the LLVM dialect ---------------===//

#include "qfuse/Conversion/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/AMX/AMXDialect.h"
#include "mlir/Dialect/AMX/Transforms.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/FunctionCallUtils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Dialect/Vector/Transforms/VectorRewritePatterns.h"
#include "qfuse/ABI/Abi.h"
#include "qfuse/Conversion/Kernels.h"
#include "qfuse/Target/Target.h"

namespace qfuse {
#define GEN_PASS_DEF_CONVERTQFUSETOLLVMPASS
#include "qfuse/Conversion/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {

/// Stores the captures in a struct on the stack, and gives the runtime a
/// runtime::Task that loads them and calls the task.
struct LowerParallel : ConvertOpToLLVMPattern<ParallelOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(ParallelOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override;

  LLVM::LLVMFuncOp buildThunk(ParallelOp op, LLVM::LLVMStructType captures,
                              OpBuilder &builder) const;
};

/// Reads the fields of one of the runtime's structs.
struct Record {
  /// Element `position` of an array that starts `offset` bytes into this.
  Record at(size_t offset, Value position = nullptr, size_t size = 0) const {
    Type byte = b.getI8Type();
    Value own = LLVM::GEPOp::create(b, loc, start.getType(), byte, start,
                                    LLVM::GEPArg(int32_t(offset)));
    if (position)
      own = LLVM::GEPOp::create(b, loc, start.getType(),
                                LLVM::LLVMArrayType::get(byte, size), own,
                                position);
    return {b, loc, types, own};
  }
  Record follow(size_t offset) const {
    return {b, loc, types,
            LLVM::LoadOp::create(b, loc, start.getType(), at(offset).start)};
  }
  Value getIndex(size_t offset) const {
    return LLVM::LoadOp::create(b, loc, b.getI64Type(), at(offset).start);
  }
  /// Generated code checks no bounds, so the memref gets the largest size.
  Value getBytes(size_t offset) const {
    return MemRefDescriptor::fromStaticShape(
        b, loc, types, MemRefType::get(INT64_MAX, b.getI8Type()),
        follow(offset).start);
  }

  OpBuilder &b;
  Location loc;
  const LLVMTypeConverter &types;
  Value start;
};

using Row = runtime::Batch::Row;

} // namespace

static SmallVector<Value> read(BindingOp op, Record bindings, ValueRange) {
  using runtime::Buffer;
  Record buffer = bindings.at(op.getSlot() * sizeof(Buffer));
  return {buffer.getBytes(offsetof(Buffer, data)),
          buffer.getIndex(offsetof(Buffer, rows)),
          buffer.getIndex(offsetof(Buffer, stride)),
          buffer.getIndex(offsetof(Buffer, next))};
}

static Record findRow(Record batch, Value row) {
  return batch.at(offsetof(runtime::Batch, rows), row, sizeof(Row));
}

static SmallVector<Value> read(SegmentOp, Record batch, ValueRange at) {
  using runtime::Segment;
  Record segment = findRow(batch, at[0]).follow(offsetof(Row, segment));
  return {segment.getIndex(offsetof(Segment, firstRow)),
          segment.getIndex(offsetof(Segment, rows)),
          segment.getIndex(offsetof(Segment, past)),
          segment.getBytes(offsetof(Segment, visible)),
          segment.getBytes(offsetof(Segment, pages))};
}

static SmallVector<Value> read(RowStateOp, Record batch, ValueRange at) {
  Record row = findRow(batch, at[0]);
  return {row.getBytes(offsetof(Row, stateIn)),
          row.getBytes(offsetof(Row, stateOut))};
}

static SmallVector<Value> read(PageOp, Record pages, ValueRange at) {
  Type pointer = pages.start.getType(); // Its size is the target's.
  pages.start = LLVM::GEPOp::create(pages.b, pages.loc, pointer, pointer,
                                    pages.start, at[0]);
  return {pages.getBytes(0)};
}

namespace {

/// For an op that reads the struct to which its first operand points.
template <typename Op>
struct LowerRead : ConvertOpToLLVMPattern<Op> {
  using ConvertOpToLLVMPattern<Op>::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(Op op, typename Op::Adaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Value start = adaptor.getOperands().front();
    if (isa<MemRefType>(op->getOperand(0).getType()))
      start = MemRefDescriptor(start).alignedPtr(rewriter, op.getLoc());
    rewriter.replaceOp(
        op, read(op, {rewriter, op.getLoc(), *this->getTypeConverter(), start},
                 adaptor.getOperands().drop_front()));
    return success();
  }
};

struct LowerCheckWeights : ConvertOpToLLVMPattern<CheckWeightsOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(CheckWeightsOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    auto check = LLVM::lookupOrCreateFn(
        rewriter, op->getParentOfType<ModuleOp>(), runtime::kCheckWeightsSymbol,
        {getPtrType(), getPtrType()}, getVoidType());
    if (failed(check))
      return failure();
    Value start = MemRefDescriptor(adaptor.getWeights())
                      .bufferPtr(rewriter, op.getLoc(), *getTypeConverter(),
                                 op.getWeights().getType());
    rewriter.replaceOpWithNewOp<LLVM::CallOp>(
        op, check.value_or(nullptr), ValueRange{adaptor.getPool(), start});
    return success();
  }
};

} // namespace

LLVM::LLVMFuncOp LowerParallel::buildThunk(ParallelOp op,
                                           LLVM::LLVMStructType captures,
                                           OpBuilder &builder) const {
  OpBuilder::InsertionGuard guard(builder);
  Location loc = op.getLoc();
  Type pointer = getPtrType(), index = getIndexType();
  builder.setInsertionPoint(op->getParentOfType<FunctionOpInterface>());
  auto thunk = LLVM::LLVMFuncOp::create(
      builder, loc, (op.getTask() + ".thunk").str(),
      LLVM::LLVMFunctionType::get(getVoidType(),
                                  {pointer, index, index, pointer, index}));
  builder.setInsertionPointToStart(thunk.addEntryBlock(builder));

  // The range, then the fields of the scratch memref.
  ValueRange a = thunk.getArguments();
  SmallVector<Value> operands = {
      a[1],
      a[2],
      a[3],
      a[3],
      createIndexAttrConstant(builder, loc, index, 0),
      a[4],
      createIndexAttrConstant(builder, loc, index, 1)};
  Value stored = LLVM::LoadOp::create(builder, loc, captures, a[0]);
  for (size_t field : llvm::seq(captures.getBody().size()))
    operands.push_back(
        LLVM::ExtractValueOp::create(builder, loc, stored, field));
  LLVM::CallOp::create(builder, loc, TypeRange(), op.getTask(), operands);
  LLVM::ReturnOp::create(builder, loc, ValueRange());
  return thunk;
}

LogicalResult
LowerParallel::matchAndRewrite(ParallelOp op, OpAdaptor adaptor,
                               ConversionPatternRewriter &rewriter) const {
  Location loc = op.getLoc();
  Type pointer = getPtrType();
  SmallVector<Value, 4> fields = getTypeConverter()->promoteOperands(
      loc, op.getCaptures(), adaptor.getCaptures(), rewriter);
  auto type = LLVM::LLVMStructType::getLiteral(
      getContext(), llvm::to_vector(ValueRange(fields).getTypes()));
  SmallVector<int64_t> lengths(op.getStretches().value_or(ArrayRef<int64_t>()));
  lengths.push_back(0);

  // In the entry block, or each trip of a loop would grow the stack.
  rewriter.setInsertionPointToStart(
      &op->getParentOfType<FunctionOpInterface>().front());
  auto getIndex = [&](int64_t value) {
    return createIndexAttrConstant(rewriter, loc, getIndexType(), value);
  };
  Value slot =
      LLVM::AllocaOp::create(rewriter, loc, pointer, type, getIndex(1));
  Value stretches = LLVM::AllocaOp::create(
      rewriter, loc, pointer, getIndexType(), getIndex(std::ssize(lengths)));
  rewriter.setInsertionPoint(op);
  Value captures = LLVM::PoisonOp::create(rewriter, loc, type);
  for (auto [position, field] : llvm::enumerate(fields))
    captures =
        LLVM::InsertValueOp::create(rewriter, loc, captures, field, position);
  LLVM::StoreOp::create(rewriter, loc, captures, slot);
  for (auto [position, length] : llvm::enumerate(lengths))
    LLVM::StoreOp::create(rewriter, loc, getIndex(length),
                          LLVM::GEPOp::create(rewriter, loc, pointer,
                                              getIndexType(), stretches,
                                              LLVM::GEPArg(int32_t(position))));

  auto parallelFor = LLVM::lookupOrCreateFn(
      rewriter, op->getParentOfType<ModuleOp>(), runtime::kParallelForSymbol,
      {pointer, pointer, pointer, getIndexType(), pointer}, getVoidType());
  if (failed(parallelFor))
    return failure();
  Value task =
      LLVM::AddressOfOp::create(rewriter, loc, buildThunk(op, type, rewriter));
  rewriter.replaceOpWithNewOp<LLVM::CallOp>(
      op, parallelFor.value_or(nullptr),
      ValueRange{adaptor.getPool(), task, slot, adaptor.getCount(), stretches});
  return success();
}

static LogicalResult annotate(func::FuncOp function) {
  std::optional<CodeTarget> target = CodeTarget::of(function);
  if (!target)
    return failure();
  // Func-to-LLVM drops these if they have the "llvm." prefix.
  Builder builder(function);
  function->setAttr("target_cpu", builder.getStringAttr(target->machine->cpu));
  if (!target->machine->tuneCpu.empty())
    function->setAttr("tune_cpu",
                      builder.getStringAttr(target->machine->tuneCpu));
  if (!target->machine->features.empty())
    function->setAttr(
        "target_features",
        builder.getAttr<LLVM::TargetFeaturesAttr>(target->machine->features));
  SmallVector<StringRef> flags;
  if (function.getNoInline())
    flags.push_back("noinline");
  // After each call of memset, AMX's registers would be configured again, which
  // takes as long as several products.
  if (function.walk([](amx::TileZeroOp) { return WalkResult::interrupt(); })
          .wasInterrupted())
    flags.push_back("no-builtins");
  if (!flags.empty())
    function->setAttr("passthrough", builder.getStrArrayAttr(flags));
  // An entry takes just pointers, so only a layer's entry point needs a
  // wrapper.
  if (function.isPublic() &&
      llvm::any_of(function.getArgumentTypes(), llvm::IsaPred<MemRefType>))
    function->setAttr(LLVM::LLVMDialect::getEmitCWrapperAttrName(),
                      builder.getUnitAttr());
  return success();
}

namespace {
struct ConvertQFuseToLLVM
    : qfuse::impl::ConvertQFuseToLLVMPassBase<ConvertQFuseToLLVM> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ConvertQFuseToLLVM::runOnOperation() {
  ModuleOp module = getOperation();
  for (auto function : module.getOps<func::FuncOp>())
    if (!Target::isGpu(module) && failed(annotate(function)))
      return signalPassFailure();

  LLVMTypeConverter types(&getContext());
  Type pointer = LLVM::LLVMPointerType::get(&getContext());
  types.addConversion([=](PoolType) { return pointer; });
  types.addConversion([=](BindingsType) { return pointer; });
  RewritePatternSet patterns(&getContext());
  patterns
      .add<LowerRead<BindingOp>, LowerRead<SegmentOp>, LowerRead<RowStateOp>,
           LowerRead<PageOp>, LowerCheckWeights, LowerParallel>(types);
  populateLaunchPatterns(types, patterns);
  vector::populateVectorMaskMaterializationPatterns(
      patterns, /*force32BitVectorIndices=*/true);
  vector::populateVectorBroadcastLoweringPatterns(patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  populateAMXLegalizeForLLVMExportPatterns(types, patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(types, patterns);
  populateFuncToLLVMConversionPatterns(types, patterns);

  LLVMConversionTarget target(getContext());
  target.addLegalOp<ModuleOp, ParamOp, ArrayOp, EntryOp, StateOp, KernelOp,
                    ProgramOp, gpu::GPUModuleOp>();
  target.markOpRecursivelyLegal<gpu::GPUModuleOp>();
  ConversionConfig config;
  config.allowPatternRollback = false;
  if (failed(applyFullConversion(module, target, std::move(patterns), config)))
    signalPassFailure();
}
