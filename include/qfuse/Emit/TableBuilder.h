//===- TableBuilder.h - The runtime's structs, as constants ---------------===//

#ifndef QFUSE_EMIT_TABLEBUILDER_H
#define QFUSE_EMIT_TABLEBUILDER_H

#include "qfuse/Dialect/Ops.h"
#include "qfuse/Emit/Backend.h"
#include "llvm/IR/Constants.h"

namespace qfuse {

/// Each record mirrors a struct of ABI/Abi.h, field by field.
class TableBuilder {
public:
  using Constant = llvm::Constant;

  explicit TableBuilder(llvm::Module &code) : code(code) {}

  Constant *integer(int64_t value) {
    return llvm::ConstantInt::getSigned(
        llvm::Type::getInt64Ty(code.getContext()), value);
  }
  Constant *record(ArrayRef<Constant *> fields) {
    return llvm::ConstantStruct::getAnon(code.getContext(), fields);
  }
  Constant *bytes(StringRef data) {
    return llvm::ConstantDataArray::getString(code.getContext(), data,
                                              /*AddNull=*/false);
  }

  /// These return addresses.
  llvm::GlobalVariable *global(Constant *value, const Twine &name) {
    auto *variable = new llvm::GlobalVariable(
        code, value->getType(), /*isConstant=*/true,
        llvm::GlobalValue::PrivateLinkage, value, name);
    variable->setUnnamedAddr(llvm::GlobalValue::UnnamedAddr::Global);
    return variable;
  }
  Constant *string(StringRef text) {
    llvm::GlobalVariable *variable = global(
        llvm::ConstantDataArray::getString(code.getContext(), text), "text");
    variable->setAlignment(llvm::Align(1));
    return variable;
  }
  template <typename Integer>
  Constant *integers(ArrayRef<Integer> values, const Twine &name) {
    return global(llvm::ConstantDataArray::get(code.getContext(), values),
                  name);
  }
  Constant *null() {
    return llvm::ConstantPointerNull::get(
        llvm::PointerType::getUnqual(code.getContext()));
  }
  Constant *array(ArrayRef<Constant *> elements, const Twine &name) {
    if (elements.empty())
      return null();
    auto *type =
        llvm::ArrayType::get(elements.front()->getType(), elements.size());
    return global(llvm::ConstantArray::get(type, elements), name);
  }

private:
  llvm::Module &code;
};

/// The fields of runtime::ModelTables from `language` on. Entries are numbered
/// in the module's order.
SmallVector<llvm::Constant *> buildEntryTables(TableBuilder &b,
                                               mlir::ModuleOp module);

/// A runtime::GraphTables.
llvm::Constant *buildGraphTables(TableBuilder &b, EntryOp entry,
                                 int64_t number);

/// The address of a runtime::GpuTables.
Expected<llvm::Constant *> buildGpuTables(llvm::Module &code,
                                          mlir::ModuleOp module,
                                          const Target &target,
                                          const DeviceCode &kernels);

} // namespace qfuse

#endif // QFUSE_EMIT_TABLEBUILDER_H
