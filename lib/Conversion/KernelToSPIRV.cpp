//===- KernelToSPIRV.cpp - A GPU's kernel, for Vulkan ---------------------===//
//
// The kernel binds no buffer. It gets its words as push constants, and reaches
// all memory by address.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Conversion/Kernels.h"

#include "mlir/Conversion/ArithToSPIRV/ArithToSPIRV.h"
#include "mlir/Conversion/MathToSPIRV/MathToSPIRV.h"
#include "mlir/Conversion/SCFToSPIRV/SCFToSPIRV.h"
#include "mlir/Conversion/VectorToSPIRV/VectorToSPIRV.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SPIRV/IR/SPIRVDialect.h"
#include "mlir/Dialect/SPIRV/IR/SPIRVOps.h"
#include "mlir/Dialect/SPIRV/IR/TargetAndABI.h"
#include "mlir/Dialect/SPIRV/Transforms/SPIRVConversion.h"
#include "qfuse/ABI/Abi.h"
#include "qfuse/Dialect/Ops.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace qfuse;
using spirv::Capability;
using spirv::MemoryAccess;
using spirv::StorageClass;

namespace {
/// Rewrites what upstream's patterns lack, or get wrong.
class SpirvBuilder : public ImplicitLocOpBuilder {
public:
  explicit SpirvBuilder(gpu::GPUFuncOp kernel)
      : ImplicitLocOpBuilder(kernel.getLoc(), kernel), kernel(kernel) {}

  LogicalResult build();

private:
  Value word(uint32_t bits) {
    return spirv::ConstantOp::create(*this, getI32Type(),
                                     getI32IntegerAttr(int32_t(bits)));
  }
  Value toWord(Value index) {
    return arith::IndexCastOp::create(*this, getI32Type(), index);
  }
  Value toIndex(Value word) {
    return arith::IndexCastOp::create(*this, getIndexType(), word);
  }
  Value bitcast(Value value, Type type) {
    return value.getType() == type
               ? value
               : spirv::BitcastOp::create(*this, type, value);
  }
  spirv::GlobalVariableOp declare(Type type, StorageClass storage,
                                  StringRef name);
  Value getBuiltin(Operation *op, spirv::BuiltIn builtin, int32_t axis);

  void takeWords();
  Value pointToShared(Value offset, int64_t next);
  Value pointToGlobal(Type type, Value base, Value offset);
  Value load(Type type, Value base, Value offset, bool isConstant);
  void store(StoreOp op);
  Value roundToHalf(Value floats);
  Value takeRoot(Value x);
  void guard(scf::ForOp loop);
  void lower(Operation *op);
  spirv::VerCapExtAttr listNeeds();

  gpu::GPUFuncOp kernel;
  spirv::ModuleOp module;
  spirv::FuncOp function;
  spirv::GlobalVariableOp shared;
};
} // namespace

static int64_t countBytesOf(Type type) {
  return int64_t(DataLayout().getTypeSize(type));
}

/// Upstream has patterns for OpenCL's instructions too.
static bool isForVulkan(Operation *op) {
  auto needs = dyn_cast<spirv::QueryCapabilityInterface>(op);
  return !needs || !llvm::is_contained(needs.getCapabilities(),
                                       ArrayRef{Capability::Kernel});
}

spirv::GlobalVariableOp SpirvBuilder::declare(Type type, StorageClass storage,
                                              StringRef name) {
  InsertionGuard guard(*this);
  setInsertionPointToStart(module.getBody());
  return spirv::GlobalVariableOp::create(
      *this, spirv::PointerType::get(type, storage), name);
}

Value SpirvBuilder::getBuiltin(Operation *op, spirv::BuiltIn builtin,
                               int32_t axis) {
  Value value =
      spirv::getBuiltinVariableValue(op, builtin, getI32Type(), *this);
  return isa<VectorType>(value.getType())
             ? spirv::CompositeExtractOp::create(*this, value, axis)
             : value;
}

void SpirvBuilder::takeWords() {
  Block &body = function.front();
  unsigned count = body.getNumArguments();
  bool arePushed = count <= runtime::kPushedWords;
  SmallVector<uint32_t> offsets;
  for (unsigned position : llvm::seq(arePushed ? count : 1))
    offsets.push_back(8 * position);
  spirv::GlobalVariableOp words =
      declare(spirv::StructType::get(
                  SmallVector<Type>(offsets.size(), getI64Type()), offsets),
              StorageClass::PushConstant, "words");
  setInsertionPointToStart(&body);
  for (BlockArgument argument : body.getArguments()) {
    unsigned position = argument.getArgNumber();
    Value own = spirv::LoadOp::create(
        *this, spirv::AccessChainOp::create(
                   *this, spirv::AddressOfOp::create(*this, words),
                   word(arePushed ? position : 0)));
    if (!arePushed)
      own = load(getI64Type(), own, toIndex(word(8 * position)),
                 /*isConstant=*/true);
    argument.replaceAllUsesWith(own);
  }
  body.eraseArguments(0, count);
}

// Shared memory is one array of words.
Value SpirvBuilder::pointToShared(Value offset, int64_t next) {
  Value place =
      spirv::ShiftRightLogicalOp::create(*this, toWord(offset), word(2));
  if (next != 0)
    place = spirv::IAddOp::create(*this, place, word(next));
  return spirv::AccessChainOp::create(
      *this, spirv::AddressOfOp::create(*this, shared), place);
}

Value SpirvBuilder::pointToGlobal(Type type, Value base, Value offset) {
  Value wide = spirv::UConvertOp::create(*this, getI64Type(), toWord(offset));
  return spirv::ConvertUToPtrOp::create(
      *this, spirv::PointerType::get(type, StorageClass::PhysicalStorageBuffer),
      spirv::IAddOp::create(*this, base, wide));
}

// In Vulkan's memory model, a barrier orders only accesses that are
// "non-private".
Value SpirvBuilder::load(Type type, Value base, Value offset, bool isConstant) {
  MemoryAccess access =
      isConstant ? MemoryAccess::None : MemoryAccess::NonPrivatePointer;
  int64_t bytes = countBytesOf(type);
  if (base)
    return spirv::LoadOp::create(
        *this, pointToGlobal(type, base, offset),
        getAttr<spirv::MemoryAccessAttr>(access | MemoryAccess::Aligned),
        getI32IntegerAttr(int32_t(bytes)));
  SmallVector<Value> words;
  for (int64_t next : llvm::seq(bytes / 4))
    words.push_back(
        spirv::LoadOp::create(*this, pointToShared(offset, next),
                              getAttr<spirv::MemoryAccessAttr>(access)));
  return bitcast(
      bytes == 4 ? words.front()
                 : spirv::CompositeConstructOp::create(
                       *this, VectorType::get(bytes / 4, getI32Type()), words),
      type);
}

void SpirvBuilder::store(StoreOp op) {
  Value value = op.getValue();
  int64_t bytes = countBytesOf(value.getType());
  if (op.getBase()) {
    spirv::StoreOp::create(
        *this, pointToGlobal(value.getType(), op.getBase(), op.getOffset()),
        value,
        getAttr<spirv::MemoryAccessAttr>(MemoryAccess::NonPrivatePointer |
                                         MemoryAccess::Aligned),
        getI32IntegerAttr(int32_t(bytes)));
    return;
  }
  value = bitcast(value, bytes == 4 ? Type(getI32Type())
                                    : VectorType::get(bytes / 4, getI32Type()));
  for (int32_t next : llvm::seq(int32_t(bytes / 4))) {
    Value own = bytes == 4
                    ? value
                    : spirv::CompositeExtractOp::create(*this, value, next);
    spirv::StoreOp::create(
        *this, pointToShared(op.getOffset(), next), own,
        getAttr<spirv::MemoryAccessAttr>(MemoryAccess::NonPrivatePointer),
        /*alignment=*/nullptr);
  }
}

/// A device may round to f16 towards zero. So this first rounds to the nearest
/// f32 that f16 holds, by adding a power of two that leaves no lower bits.
Value SpirvBuilder::roundToHalf(Value floats) {
  auto type = cast<VectorType>(floats.getType());
  VectorType words = type.clone(getI32Type());
  auto both = [&](uint32_t bits) -> Value {
    return spirv::ConstantOp::create(
        *this, words, DenseElementsAttr::get(words, int32_t(bits)));
  };
  auto keep = [&](uint32_t mask) -> Value {
    return spirv::BitwiseAndOp::create(*this, bitcast(floats, words),
                                       both(mask));
  };
  auto bitsOf = [&](float value) {
    return both(std::bit_cast<uint32_t>(value));
  };
  Value power = spirv::GLUClampOp::create(*this, words, keep(0x7f800000),
                                          bitsOf(0x1p-14F), bitsOf(0x1p16F));
  power = bitcast(spirv::IAddOp::create(*this, power, both(13 << 23)), type);
  auto sum =
      spirv::FAddOp::create(*this, bitcast(keep(INT32_MAX), type), power);
  auto size = spirv::FSubOp::create(*this, sum, power);
  for (Operation *op : {sum.getOperation(), size.getOperation()})
    op->setAttr("no_contraction", getUnitAttr());
  Value overflows = spirv::FOrdGreaterThanOp::create(
      *this, size, bitcast(bitsOf(65504), type));
  Value bits = spirv::SelectOp::create(*this, overflows, bitsOf(INFINITY),
                                       bitcast(size, words));
  return bitcast(spirv::BitwiseOrOp::create(*this, bits, keep(1U << 31)), type);
}

/// Vulkan leaves the root of a negative number undefined.
Value SpirvBuilder::takeRoot(Value x) {
  auto like = [&](double value) -> Value {
    return spirv::ConstantOp::create(*this, x.getType(),
                                     getFloatAttr(x.getType(), value));
  };
  Value isNegative = spirv::FOrdLessThanOp::create(*this, x, like(0));
  Value root = spirv::GLSqrtOp::create(*this, x);
  return spirv::SelectOp::create(*this, isNegative, like(NAN), root);
}

/// Upstream leaves the results of a loop that runs no times undefined.
void SpirvBuilder::guard(scf::ForOp loop) {
  std::optional<APInt> trips = loop.getStaticTripCount();
  if (loop.getNumResults() == 0 || (trips && !trips->isZero()))
    return;
  Value runs =
      arith::CmpIOp::create(*this, arith::CmpIPredicate::slt,
                            loop.getLowerBound(), loop.getUpperBound());
  auto choice = scf::IfOp::create(*this, loop.getResultTypes(), runs,
                                  /*withElseRegion=*/true);
  loop.replaceAllUsesWith(choice);
  loop->moveBefore(choice.thenBlock(), choice.thenBlock()->end());
  setInsertionPointToEnd(choice.thenBlock());
  scf::YieldOp::create(*this, loop.getResults());
  setInsertionPointToEnd(choice.elseBlock());
  scf::YieldOp::create(*this, loop.getInitArgs());
}

void SpirvBuilder::lower(Operation *op) {
  setInsertionPoint(op);
  setLoc(op->getLoc());
  auto replace = [&](Value value) {
    if (value)
      op->getResult(0).replaceAllUsesWith(value);
    op->erase();
  };
  // Drivers would else cancel the terms by which formulas round.
  auto keepExact = [&]<typename To>(auto own) {
    if (own.getFastmath() != arith::FastMathFlags::none)
      return;
    To exact = To::create(*this, own.getLhs(), own.getRhs());
    exact->setAttr("no_contraction", getUnitAttr());
    replace(exact);
  };
  using spirv::BuiltIn;
  using Semantics = spirv::MemorySemantics;
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](scf::ForOp loop) { guard(loop); })
      .Case(
          [&](arith::AddFOp own) { keepExact.operator()<spirv::FAddOp>(own); })
      .Case(
          [&](arith::SubFOp own) { keepExact.operator()<spirv::FSubOp>(own); })
      .Case([&](math::SqrtOp own) { replace(takeRoot(own.getOperand())); })
      .Case([&](LoadOp own) {
        replace(load(own.getType(), own.getBase(), own.getOffset(),
                     own.getConstant()));
      })
      .Case([&](StoreOp own) {
        store(own);
        replace(nullptr);
      })
      .Case([&](PointerOp own) { replace(pointToShared(own.getOffset(), 0)); })
      .Case([&](PackHalvesOp own) {
        Value floats = own.getFloats();
        replace(spirv::GLPackHalf2x16Op::create(
            *this, own.getType(),
            own.getExact() ? floats : roundToHalf(floats)));
      })
      .Case([&](UnpackHalvesOp own) {
        replace(spirv::GLUnpackHalf2x16Op::create(*this, own.getType(),
                                                  own.getBits()));
      })
      .Case([&](DotBytesOp own) {
        Value dot = spirv::SDotOp::create(
            *this, own.getType(), own.getFirst(), own.getSecond(),
            getAttr<spirv::PackedVectorFormatAttr>(
                spirv::PackedVectorFormat::PackedVectorFormat4x8Bit));
        replace(spirv::IAddOp::create(*this, own.getSum(), dot));
      })
      .Case([&](gpu::ThreadIdOp) {
        replace(toIndex(getBuiltin(op, BuiltIn::LocalInvocationId, 0)));
      })
      .Case([&](gpu::SubgroupIdOp) {
        replace(toIndex(getBuiltin(op, BuiltIn::SubgroupId, 0)));
      })
      .Case([&](gpu::BlockIdOp) {
        Value line = getBuiltin(op, BuiltIn::WorkgroupId, 1);
        Value first = spirv::IMulOp::create(*this, line,
                                            word(runtime::kWorkgroupsPerLine));
        replace(toIndex(spirv::IAddOp::create(
            *this, first, getBuiltin(op, BuiltIn::WorkgroupId, 0))));
      })
      .Case([&](gpu::BarrierOp) {
        spirv::ControlBarrierOp::create(
            *this, spirv::Scope::Workgroup, spirv::Scope::Workgroup,
            Semantics::AcquireRelease | Semantics::UniformMemory |
                Semantics::WorkgroupMemory | Semantics::MakeAvailable |
                Semantics::MakeVisible);
        replace(nullptr);
      })
      .Case([&](gpu::ReturnOp) {
        spirv::ReturnOp::create(*this);
        replace(nullptr);
      });
}

/// The runtime requires the first of these of every device.
spirv::VerCapExtAttr SpirvBuilder::listNeeds() {
  llvm::SetVector<Capability> capabilities;
  capabilities.insert_range(ArrayRef{
      Capability::Shader, Capability::Int64, Capability::Int16,
      Capability::Int8, Capability::StorageBuffer16BitAccess,
      Capability::StorageBuffer8BitAccess,
      Capability::PhysicalStorageBufferAddresses, Capability::VulkanMemoryModel,
      Capability::SignedZeroInfNanPreserve});
  llvm::SetVector<spirv::Extension> extensions;
  kernel.walk([&](Operation *op) {
    if (llvm::is_contained(op->getResultTypes(), getF64Type()))
      capabilities.insert(Capability::Float64);
    if (isa<DotBytesOp>(op))
      capabilities.insert_range(ArrayRef{
          Capability::DotProduct, Capability::DotProductInput4x8BitPacked});
    if (!isa<spirv::KHRCooperativeMatrixMulAddOp>(op))
      return;
    capabilities.insert_range(ArrayRef{Capability::CooperativeMatrixKHR,
                                       Capability::Float16,
                                       Capability::GroupNonUniform});
    extensions.insert(spirv::Extension::SPV_KHR_cooperative_matrix);
  });
  return spirv::VerCapExtAttr::get(spirv::Version::V_1_6,
                                   capabilities.getArrayRef(),
                                   extensions.getArrayRef(), getContext());
}

LogicalResult SpirvBuilder::build() {
  IntegerAttr sharedBytes =
      getDialect(kernel).getScratchAttrHelper().getAttr(kernel);
  std::optional<ArrayRef<int32_t>> size = kernel.getKnownBlockSize();
  if (!sharedBytes || !size)
    return kernel.emitOpError("must give its size, and its shared memory");
  spirv::VerCapExtAttr needs = listNeeds();
  module = spirv::ModuleOp::create(
      *this, spirv::AddressingModel::PhysicalStorageBuffer64,
      spirv::MemoryModel::Vulkan, needs);
  setInsertionPointToEnd(module.getBody());
  function = spirv::FuncOp::create(*this, "main", getFunctionType({}, {}));
  function.getBody().takeBody(kernel.getBody());
  shared =
      declare(spirv::ArrayType::get(
                  getI32Type(), std::max<int64_t>(1, sharedBytes.getInt() / 4)),
              StorageClass::Workgroup, "shared_memory");
  takeWords();
  function.walk([&](Operation *op) { lower(op); });

  auto environment = spirv::TargetEnvAttr::get(
      needs, spirv::getDefaultResourceLimits(getContext()));
  SPIRVTypeConverter types(environment);
  RewritePatternSet patterns(getContext());
  ScfToSPIRVContext loops;
  arith::populateArithToSPIRVPatterns(types, patterns);
  populateMathToSPIRVPatterns(types, patterns);
  populateSCFToSPIRVPatterns(types, loops, patterns);
  populateVectorToSPIRVPatterns(types, patterns);
  ConversionTarget target(*getContext());
  target.addDynamicallyLegalDialect<spirv::SPIRVDialect>(isForVulkan);
  if (failed(applyFullConversion(function, target, std::move(patterns))))
    return failure();

  setInsertionPointToEnd(module.getBody());
  SmallVector<Attribute> interface;
  for (auto variable : module.getOps<spirv::GlobalVariableOp>())
    interface.push_back(SymbolRefAttr::get(variable));
  spirv::EntryPointOp::create(*this, spirv::ExecutionModel::GLCompute, function,
                              interface);
  spirv::ExecutionModeOp::create(*this, function,
                                 spirv::ExecutionMode::LocalSize, *size);
  spirv::ExecutionModeOp::create(*this, function,
                                 spirv::ExecutionMode::SignedZeroInfNanPreserve,
                                 ArrayRef{32});
  kernel.erase();
  return success();
}

LogicalResult qfuse::convertKernelToSpirv(gpu::GPUFuncOp kernel) {
  return SpirvBuilder(kernel).build();
}
