//===- LaunchToLLVM.cpp - A GPU's host code -------------------------------===//

#include "qfuse/Conversion/Kernels.h"

#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Dialect/LLVMIR/FunctionCallUtils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "qfuse/ABI/Abi.h"
#include "qfuse/Dialect/Ops.h"

using namespace mlir;
using namespace qfuse;

namespace {

struct LowerLaunch : ConvertOpToLLVMPattern<LaunchOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(LaunchOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Location loc = op.getLoc();
    Type pointer = getPtrType(), word = rewriter.getI64Type();
    auto module = op->getParentOfType<ModuleOp>();
    auto launch =
        LLVM::lookupOrCreateFn(rewriter, module, runtime::kLaunchSymbol,
                               {pointer, word, pointer, word}, getVoidType());
    if (failed(launch))
      return failure();
    auto integer = [&](size_t value) {
      return createIndexAttrConstant(rewriter, loc, word, int64_t(value));
    };
    int64_t first =
        module.lookupSymbol<ProgramOp>(op.getProgram()).getFirstKernel();

    rewriter.setInsertionPointToStart(
        &op->getParentOfType<FunctionOpInterface>().front());
    Value count = integer(op.getWords().size());
    Value words = LLVM::AllocaOp::create(rewriter, loc, pointer, word, count);
    rewriter.setInsertionPoint(op);
    for (auto [position, own] : llvm::enumerate(adaptor.getWords())) {
      Value value = own.getType() == word
                        ? own
                        : MemRefDescriptor(own).alignedPtr(rewriter, loc);
      LLVM::StoreOp::create(rewriter, loc, value,
                            LLVM::GEPOp::create(rewriter, loc, pointer, word,
                                                words, integer(position)));
    }
    rewriter.replaceOpWithNewOp<LLVM::CallOp>(
        op, launch.value_or(nullptr),
        ValueRange{adaptor.getPool(), integer(first), words, count});
    return success();
  }
};

struct LowerOnDevice : ConvertOpToLLVMPattern<OnDeviceOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(OnDeviceOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Location loc = op.getLoc();
    auto locate = LLVM::lookupOrCreateFn(
        rewriter, op->getParentOfType<ModuleOp>(), runtime::kOnDeviceSymbol,
        {getPtrType(), getPtrType(), getIndexType()}, getPtrType());
    if (failed(locate))
      return failure();
    MemRefDescriptor bytes(adaptor.getBytes());
    Value start = bytes.alignedPtr(rewriter, loc),
          size = bytes.size(rewriter, loc, 0);
    bytes.setAlignedPtr(
        rewriter, loc,
        LLVM::CallOp::create(rewriter, loc, locate.value_or(nullptr),
                             ValueRange{adaptor.getPool(), start, size})
            .getResult());
    rewriter.replaceOp(op, Value(bytes));
    return success();
  }
};

} // namespace

void qfuse::populateLaunchPatterns(const LLVMTypeConverter &types,
                                   RewritePatternSet &patterns) {
  patterns.add<LowerLaunch, LowerOnDevice>(types);
}
