# Everything that TableGen writes, as one target.

file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/Dialect/IR
  ${CMAKE_CURRENT_BINARY_DIR}/Dialect/Transforms
  ${CMAKE_CURRENT_BINARY_DIR}/Conversion)

foreach(row Enums:Enums:enum Dialect:Dialect:dialect Dialect:Types:typedef
            Attributes:Attributes:attrdef Ops:Ops:op)
  string(REPLACE ":" ";" row ${row})
  list(POP_FRONT row source output generator)
  set(LLVM_TARGET_DEFINITIONS Dialect/IR/${source}.td)
  mlir_tablegen(Dialect/IR/${output}.h.inc -gen-${generator}-decls)
  mlir_tablegen(Dialect/IR/${output}.cpp.inc -gen-${generator}-defs)
endforeach()

set(LLVM_TARGET_DEFINITIONS Dialect/Transforms/Passes.td)
mlir_tablegen(Dialect/Transforms/Passes.h.inc -gen-pass-decls -name Transform)
set(LLVM_TARGET_DEFINITIONS Conversion/Passes.td)
mlir_tablegen(Conversion/Passes.h.inc -gen-pass-decls -name Conversion)

# For docs/reference.
set(LLVM_TARGET_DEFINITIONS Dialect/IR/Ops.td)
mlir_tablegen(Dialect/IR/Dialect.md -gen-dialect-doc -dialect=qfuse)
foreach(folder Dialect/Transforms Conversion)
  set(LLVM_TARGET_DEFINITIONS ${folder}/Passes.td)
  mlir_tablegen(${folder}/Passes.md -gen-pass-doc)
endforeach()

add_public_tablegen_target(QFuseIncGen)
