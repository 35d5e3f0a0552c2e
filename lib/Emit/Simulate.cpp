//===- Simulate.cpp - From NVVM IR to the host's --------------------------===//
//
// Arithmetic and control flow stay just as they would become PTX. Only what the
// simulator must see is replaced.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Emit/Backend.h"

#include "qfuse/Simulator/Hooks.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Support/Regex.h"

using namespace qfuse;
using llvm::Value;
using simulator::Instruction;

/// By the start of an intrinsic's name, after "llvm.nvvm.".
static constexpr std::pair<StringRef, Instruction> kIntrinsics[] = {
    {"read.ptx.sreg.tid.x", Instruction::ThreadId},
    {"read.ptx.sreg.ctaid.x", Instruction::BlockId},
    {"cp.async.ca.shared.global.16", Instruction::CopyAsync},
    {"cp.async.cg.shared.global.16", Instruction::CopyAsync},
    {"cp.async.commit.group", Instruction::CommitCopies},
    {"cp.async.wait.group", Instruction::WaitForCopies},
    {"barrier.cta.sync.aligned.all", Instruction::SyncBlock},
    {"barrier.cluster.arrive", Instruction::ArriveInCluster},
    {"barrier.cluster.wait", Instruction::SyncCluster},
    {"mapa.shared.cluster", Instruction::MapToBlock},
    {"fence.proxy.async.shared_cta", Instruction::FenceForWgmma},
    {"bar.warp.sync", Instruction::SyncWarp},
    {"shfl.sync.idx", Instruction::ShuffleIndex},
    {"shfl.sync.bfly", Instruction::ShuffleXor},
    {"ldmatrix.sync.aligned.m8n8.x4.b16", Instruction::LoadMatrices},
    {"mma.m16n8k16.row.col.f32.f32", Instruction::MmaF16},
    {"mma.m16n8k16.row.col.bf16", Instruction::MmaBf16},
};

namespace {

/// Rewrites one kernel.
class Rewriter : public llvm::IRBuilder<> {
public:
  Rewriter(llvm::Function &kernel, llvm::GlobalVariable *hook)
      : IRBuilder(&kernel.getEntryBlock().front()), hook(hook),
        values(CreateAlloca(getInt64Ty(), getInt32(simulator::kMaxValues))) {}

  Error rewrite(llvm::Instruction &instruction);

private:
  Value *toBits(Value *value);
  Value *callHook(Instruction instruction, ArrayRef<Value *> operands,
                  llvm::Type *result);
  Value *checkAccess(llvm::Instruction &access);
  Expected<Value *> replaceWgmma(llvm::CallInst &call, StringRef text);
  Expected<Value *> replaceAssembly(llvm::CallInst &call, StringRef text);
  Expected<Value *> replaceIntrinsic(llvm::CallInst &call, StringRef name);

  llvm::GlobalVariable *hook;
  Value *values;
};

} // namespace

Value *Rewriter::toBits(Value *value) {
  if (value->getType()->isPointerTy())
    return CreatePtrToInt(value, getInt64Ty());
  llvm::Type *bits = getIntNTy(value->getType()->getPrimitiveSizeInBits());
  return CreateZExt(CreateBitCast(value, bits), getInt64Ty());
}

Value *Rewriter::callHook(Instruction instruction, ArrayRef<Value *> operands,
                          llvm::Type *result) {
  auto slot = [&](size_t index) {
    return CreateConstGEP1_64(getInt64Ty(), values, index);
  };
  for (auto [index, operand] : llvm::enumerate(operands))
    CreateStore(toBits(operand), slot(index));
  CreateCall(
      llvm::FunctionType::get(getVoidTy(), {getInt32Ty(), getPtrTy()}, false),
      CreateLoad(getPtrTy(), hook), {getInt32(unsigned(instruction)), values});
  if (result->isVoidTy())
    return nullptr;
  // Hosts are little-endian, so a narrow result is at the start of its slot.
  if (!result->isStructTy())
    return CreateLoad(result, values);
  Value *all = llvm::PoisonValue::get(result);
  for (auto [index, type] : llvm::enumerate(result->subtypes()))
    all = CreateInsertValue(all, CreateLoad(type, slot(index)), index);
  return all;
}

/// Returns the host's pointer for a load or a store.
Value *Rewriter::checkAccess(llvm::Instruction &access) {
  llvm::TypeSize size =
      access.getDataLayout().getTypeStoreSize(llvm::getLoadStoreType(&access));
  return callHook(Instruction::Access,
                  {llvm::getLoadStorePointerOperand(&access),
                   getInt64(llvm::getLoadStoreAddressSpace(&access)),
                   getInt64(size),
                   getInt64(llvm::getLoadStoreAlignment(&access).value())},
                  getPtrTy());
}

/// Takes one group of instructions, of which the first starts the sums.
Expected<Value *> Rewriter::replaceWgmma(llvm::CallInst &call, StringRef text) {
  auto *sums = llvm::cast<llvm::StructType>(call.getType());
  llvm::Regex pattern(
      R"(^wgmma.mma_async.sync.aligned.m64n([0-9]+)k16.f32.(b?f16).\2 )"
      R"([{][^}]*[}], [{][$]([0-9]+)[^}]*[}], [$][0-9]+, ([01]), 1, 1, 0;$)");
  StringRef lines = text;
  if (!lines.consume_front("wgmma.fence.sync.aligned;\n") ||
      !lines.consume_back("\nwgmma.commit_group.sync.aligned;\n"
                          "wgmma.wait_group.sync.aligned 0;"))
    return fail("the simulator needs a whole group of wgmma in '{0}'", text);
  Value *result = llvm::PoisonValue::get(sums);
  for (StringRef line : llvm::split(lines, '\n')) {
    SmallVector<StringRef> fields;
    if (!pattern.match(line, &fields))
      return fail("the simulator does not know '{0}'", line);
    SmallVector<Value *> operands = {getInt32(std::stoi(fields[1].str()))};
    unsigned first = std::stoi(fields[3].str()) - sums->getNumElements();
    for (unsigned next : llvm::seq(simulator::kWgmmaOperands - 1))
      operands.push_back(call.getArgOperand(first + next));
    for (unsigned sum : llvm::seq(sums->getNumElements()))
      operands.push_back(fields[4] == "1" ? CreateExtractValue(result, sum)
                                          : getInt32(0));
    result = callHook(fields[2] == "f16" ? Instruction::WgmmaF16
                                         : Instruction::WgmmaBf16,
                      operands, sums);
  }
  return result;
}

/// lop3 looks up each bit of its three operands, the first highest, in a table.
Expected<Value *> Rewriter::replaceAssembly(llvm::CallInst &call,
                                            StringRef text) {
  if (text.starts_with("wgmma."))
    return replaceWgmma(call, text);
  StringRef rest = text;
  unsigned table = 0;
  if (!rest.consume_front("lop3.b32 $0, $1, $2, $3, ") ||
      rest.consumeInteger(0, table) || rest != ";")
    return fail("the simulator does not know '{0}'", text);
  auto lookUp = [&](auto &self, unsigned operand, unsigned entry) -> Value * {
    if (operand == 3)
      return getInt32(table >> entry & 1 ? ~0U : 0);
    Value *bits = call.getArgOperand(operand);
    Value *ifSet = CreateAnd(bits, self(self, operand + 1, 2 * entry + 1));
    return CreateOr(
        ifSet, CreateAnd(CreateNot(bits), self(self, operand + 1, 2 * entry)));
  };
  return lookUp(lookUp, 0, 0);
}

Expected<Value *> Rewriter::replaceIntrinsic(llvm::CallInst &call,
                                             StringRef name) {
  for (auto [start, instruction] : kIntrinsics) {
    if (!name.starts_with(start))
      continue;
    SmallVector<Value *> operands(call.args());
    if (instruction == Instruction::CopyAsync && operands.size() == 2)
      operands.push_back(getInt32(16));
    return callHook(instruction, operands, call.getType());
  }
  return fail("the simulator does not know 'llvm.nvvm.{0}'", name);
}

Error Rewriter::rewrite(llvm::Instruction &instruction) {
  SetInsertPoint(&instruction);
  if (llvm::isa<llvm::LoadInst, llvm::StoreInst>(instruction))
    instruction.setOperand(llvm::isa<llvm::StoreInst>(instruction) ? 1 : 0,
                           checkAccess(instruction));
  auto *call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  if (!call)
    return Error::success();

  Value *replacement = nullptr;
  StringRef name = call->getCalledOperand()->getName();
  if (auto *assembly =
          llvm::dyn_cast<llvm::InlineAsm>(call->getCalledOperand())) {
    QFUSE_ASSIGN(replacement, replaceAssembly(*call, assembly->getAsmString()));
  } else if (name.consume_front("llvm.nvvm.")) {
    QFUSE_ASSIGN(replacement, replaceIntrinsic(*call, name));
  } else if (call->mayReadOrWriteMemory() && !call->isDroppable()) {
    return fail("the simulator cannot check the memory that '{0}' uses", name);
  } else {
    return Error::success();
  }
  if (replacement)
    call->replaceAllUsesWith(replacement);
  call->eraseFromParent();
  return Error::success();
}

/// Gives the kernel's name to a simulator::Kernel.
static void describeKernel(llvm::Function &kernel) {
  llvm::Module &code = *kernel.getParent();
  llvm::IRBuilder<> b(code.getContext());
  auto getSize = [&](StringRef attribute, int64_t size) {
    kernel.getFnAttribute(attribute)
        .getValueAsString()
        .split(',')
        .first.getAsInteger(10, size);
    return b.getInt64(size);
  };
  // Without a bound, ptxas may take 255 registers, which leaves room for 256.
  llvm::Constant *maxThreads = getSize("nvvm.maxntid", 256),
                 *clusterSize = getSize("nvvm.cluster_dim", 1);
  std::string name = kernel.getName().str();
  kernel.setName(name + ".thread");
  kernel.setLinkage(llvm::GlobalValue::InternalLinkage);
  kernel.setCallingConv(llvm::CallingConv::C);
  kernel.setAttributes({});

  auto *run = llvm::Function::Create(
      llvm::FunctionType::get(b.getVoidTy(), b.getPtrTy(), false),
      llvm::GlobalValue::InternalLinkage, name + ".run", code);
  b.SetInsertPoint(llvm::BasicBlock::Create(code.getContext(), "", run));
  SmallVector<Value *> arguments;
  for (llvm::Argument &argument : kernel.args())
    arguments.push_back(b.CreateLoad(
        argument.getType(), b.CreateConstGEP1_64(b.getInt64Ty(), run->getArg(0),
                                                 argument.getArgNo())));
  b.CreateCall(&kernel, arguments);
  b.CreateRetVoid();

  llvm::Constant *fields = llvm::ConstantStruct::getAnon(
      {run, b.getInt64(kernel.arg_size()), maxThreads, clusterSize});
  llvm::cast<llvm::GlobalVariable>(
      code.getOrInsertGlobal(name, fields->getType()))
      ->setInitializer(fields);
}

/// LLVM calls this to round to bf16 on x86, and GCC 12's library lacks it.
static void defineBf16Rounding(llvm::Module &code) {
  llvm::IRBuilder<> b(code.getContext());
  auto *round = llvm::Function::Create(
      llvm::FunctionType::get(b.getBFloatTy(), b.getFloatTy(), false),
      llvm::GlobalValue::ExternalLinkage, "__truncsfbf2", code);
  round->setVisibility(llvm::GlobalValue::HiddenVisibility);
  b.SetInsertPoint(llvm::BasicBlock::Create(code.getContext(), "", round));
  Value *value = round->getArg(0),
        *bits = b.CreateBitCast(value, b.getInt32Ty());
  Value *half =
      b.CreateAdd(b.getInt32(0x7fff), b.CreateAnd(b.CreateLShr(bits, 16), 1));
  Value *nearest =
      b.CreateTrunc(b.CreateLShr(b.CreateAdd(bits, half), 16), b.getInt16Ty());
  Value *isNan = b.CreateFCmpUNO(value, value);
  b.CreateRet(b.CreateBitCast(
      b.CreateSelect(isNan, b.getInt16(0x7fff), nearest), b.getBFloatTy()));
}

Error qfuse::rewriteForSimulator(llvm::Module &code) {
  llvm::IRBuilder<> b(code.getContext());
  for (llvm::GlobalVariable &shared :
       llvm::make_early_inc_range(code.globals())) {
    shared.replaceAllUsesWith(llvm::ConstantExpr::getIntToPtr(
        b.getInt64(simulator::kSharedBase), shared.getType()));
    shared.eraseFromParent();
  }
  auto *hook = llvm::cast<llvm::GlobalVariable>(
      code.getOrInsertGlobal(simulator::kHookSymbol, b.getPtrTy()));
  hook->setInitializer(llvm::ConstantPointerNull::get(b.getPtrTy()));

  for (llvm::Function *kernel :
       llvm::to_vector(llvm::make_pointer_range(code))) {
    if (kernel->isDeclaration())
      continue;
    auto original =
        llvm::to_vector(llvm::make_pointer_range(llvm::instructions(kernel)));
    Rewriter rewriter(*kernel, hook);
    for (llvm::Instruction *instruction : original)
      QFUSE_TRY(rewriter.rewrite(*instruction));
    describeKernel(*kernel);
  }
  defineBf16Rounding(code);
  return Error::success();
}
