# Everything that TableGen writes, as one target.

foreach(folder Quant Dialect Transforms Conversion CodeGen)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
endforeach()

foreach(row Quant:Enums:Enums:enum Dialect:Enums:Enums:enum Dialect:Dialect:Dialect:dialect
            Dialect:Types:Types:typedef Dialect:Attributes:Attributes:attrdef
            Dialect:Interfaces:Interfaces:op-interface Dialect:Ops:Ops:op)
  string(REPLACE ":" ";" row ${row})
  list(POP_FRONT row folder source output generator)
  set(LLVM_TARGET_DEFINITIONS ${folder}/${source}.td)
  mlir_tablegen(${folder}/${output}.h.inc -gen-${generator}-decls)
  mlir_tablegen(${folder}/${output}.cpp.inc -gen-${generator}-defs)
endforeach()

# The .md files are for docs/reference.
set(LLVM_TARGET_DEFINITIONS Dialect/Ops.td)
mlir_tablegen(Dialect/Dialect.md -gen-dialect-doc -dialect=qfuse)
foreach(folder Transforms Conversion CodeGen)
  set(LLVM_TARGET_DEFINITIONS ${folder}/Passes.td)
  mlir_tablegen(${folder}/Passes.h.inc -gen-pass-decls -name ${folder})
  mlir_tablegen(${folder}/Passes.md -gen-pass-doc)
endforeach()

add_public_tablegen_target(QFuseIncGen)
