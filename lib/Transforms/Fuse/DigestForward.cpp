//===- DigestForward.cpp - Sum up a forward pass's mathematics ------------===//

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Passes.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SHA256.h"

namespace qfuse {
#define GEN_PASS_DEF_DIGESTFORWARDPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static bool namesSymbols(Attribute attribute) {
  return attribute.walk([](SymbolRefAttr) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

namespace {
/// Spells out a function and those that it calls. Values and callees go by
/// their numbers, so no name has an effect.
struct Description {
  void define(ValueRange values);
  void add(Block &block);

  SymbolTable &symbols;
  llvm::raw_string_ostream out;
  SmallVector<func::FuncOp> functions;
  llvm::DenseMap<Value, size_t> numbers;
};
} // namespace

void Description::define(ValueRange values) {
  for (Value value : values) {
    numbers.try_emplace(value, numbers.size());
    // A weight's element type says only how it is stored.
    auto tensor = dyn_cast<RankedTensorType>(value.getType());
    if (tensor && isStoredValue(value))
      out << formatv(" [{0}]", llvm::iterator_range(tensor.getShape()));
    else
      out << " " << value.getType();
  }
  out << "\n";
}

void Description::add(Block &block) {
  define(block.getArguments());
  for (Operation &op : block) {
    // How experts are stacked follows from their widths.
    if (auto weight = dyn_cast<WeightOp>(op);
        weight && llvm::any_of(op.getUsers(), llvm::IsaPred<GroupedMatmulOp>))
      continue;
    out << op.getName();
    for (Value operand : op.getOperands())
      if (numbers.contains(operand))
        out << " %" << numbers.lookup(operand);
    for (NamedAttribute attribute : op.getAttrDictionary())
      if (!namesSymbols(attribute.getValue()) && !isa<GroupedMatmulOp>(op))
        out << " " << attribute.getName() << attribute.getValue();
    auto call = dyn_cast<func::CallOp>(op);
    auto callee =
        call ? symbols.lookup<func::FuncOp>(call.getCallee()) : nullptr;
    if (callee && isForwardFunction(callee)) {
      if (!llvm::is_contained(functions, callee))
        functions.push_back(callee);
      out << " @" << llvm::find(functions, callee) - functions.begin();
    }
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        add(inner);
    define(op.getResults());
  }
}

static void setDigest(EntryOp entry, SymbolTable &symbols) {
  auto function = symbols.lookup<func::FuncOp>(entry.getFunction());
  if (!function)
    return;
  std::string text;
  Description description{symbols,
                          llvm::raw_string_ostream(text),
                          {function},
                          llvm::DenseMap<Value, size_t>()};
  for (Port input : entry.getInputs())
    description.out << stringifyPort(input) << " ";
  // A caller chooses adapters by these names, and the runtime pools.
  if (ArrayAttr names = entry.getAdaptersAttr())
    description.out << names << " ";
  if (PoolingAttr pooling = entry.getPoolingAttr())
    description.out << pooling << " ";
  for (size_t next = 0; next < description.functions.size(); ++next)
    description.add(description.functions[next].front());
  auto hash = llvm::SHA256::hash(llvm::arrayRefFromStringRef(text));
  entry.setDigest(
      llvm::toHex(ArrayRef(hash).take_front(16), /*LowerCase=*/true));
}

namespace {
struct DigestForward : qfuse::impl::DigestForwardPassBase<DigestForward> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void DigestForward::runOnOperation() {
  SymbolTable symbols(getOperation());
  for (EntryOp entry : getOperation().getOps<EntryOp>())
    setDigest(entry, symbols);
}
