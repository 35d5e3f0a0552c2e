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

/// Values and callees go by their numbers. Appends new callees to `parts`.
static void describe(func::FuncOp part, SymbolTable &symbols,
                     SmallVectorImpl<func::FuncOp> &parts, raw_ostream &out) {
  llvm::DenseMap<Value, size_t> numbers;
  auto define = [&](ValueRange values) {
    for (Value value : values) {
      numbers.try_emplace(value, numbers.size());
      if (auto type = dyn_cast<RankedTensorType>(value.getType()))
        out << formatv(" [{0}]", llvm::iterator_range(type.getShape()));
    }
    out << "\n";
  };
  define(part.getArguments());
  for (Operation &op : part.getOps()) {
    out << op.getName();
    for (Value operand : op.getOperands())
      out << " %" << numbers.lookup(operand);
    for (NamedAttribute attribute : op.getAttrDictionary())
      if (!namesSymbols(attribute.getValue()))
        out << " " << attribute.getName() << attribute.getValue();
    auto call = dyn_cast<func::CallOp>(op);
    auto callee =
        call ? symbols.lookup<func::FuncOp>(call.getCallee()) : nullptr;
    if (callee && isPart(callee)) {
      if (!llvm::is_contained(parts, callee))
        parts.push_back(callee);
      out << " @" << llvm::find(parts, callee) - parts.begin();
    }
    define(op.getResults());
  }
}

template <typename Op>
static void setDigest(Op op, SymbolTable &symbols) {
  auto entry = op ? symbols.lookup<func::FuncOp>(op.getFunction().value_or(""))
                  : nullptr;
  if (!entry)
    return;
  std::string text;
  llvm::raw_string_ostream out(text);
  SmallVector<func::FuncOp> parts = {entry};
  for (size_t next = 0; next < parts.size(); ++next)
    describe(parts[next], symbols, parts, out);
  auto hash = llvm::SHA256::hash(llvm::arrayRefFromStringRef(text));
  op.setDigest(llvm::toHex(ArrayRef(hash).take_front(16), /*LowerCase=*/true));
}

namespace {
struct DigestForward : qfuse::impl::DigestForwardPassBase<DigestForward> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void DigestForward::runOnOperation() {
  SymbolTable symbols(getOperation());
  setDigest(ForwardOp::of(getOperation()), symbols);
  setDigest(TowerOp::of(getOperation()), symbols);
}
