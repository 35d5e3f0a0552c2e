//===- DeviceOps.td - One thread of a GPU ---------------------------------===//
//
// Upstream's memrefs reach SPIR-V only as bound buffers of one element type, so
// GPU code takes plain addresses. An op's memory is `offset` bytes after `base`,
// or without a base in the workgroup's shared memory.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DIALECT_DEVICEOPS_TD
#define QFUSE_DIALECT_DEVICEOPS_TD

include "qfuse/Dialect/ModelOps.td"

def QFuse_Loaded : AnyTypeOf<[I8, I16, I32, I64, F32, F64,
                              FixedVectorOfLengthAndType<[2, 4], [I32, F32]>]>;

def QFuse_LoadOp : QFuse_Op<"load", [MemoryEffects<[MemRead]>]> {
  let summary = "Read memory that is aligned to the whole value";
  let description = [{
    Shared memory is read in whole words. Nothing writes `constant` memory while
    the program runs.
  }];
  let arguments = (ins Optional<I64>:$base, Index:$offset, UnitAttr:$constant);
  let results = (outs QFuse_Loaded:$result);
  let assemblyFormat = [{
    (`constant` $constant^)? ($base^)? `[` $offset `]` attr-dict `:` type($result)
  }];
}

def QFuse_StoreOp : QFuse_Op<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Write memory, which the workgroup sees after a `gpu.barrier`";
  let arguments = (ins QFuse_Loaded:$value, Optional<I64>:$base, Index:$offset);
  let assemblyFormat = "$value `to` ($base^)? `[` $offset `]` attr-dict `:` type($value)";
}

def QFuse_PointerOp : QFuse_Op<"pointer", [Pure]> {
  let summary = "That memory as a pointer, for an op of NVVM or of SPIR-V";
  let arguments = (ins Optional<I64>:$base, Index:$offset);
  let results = (outs AnyType:$result);
  let assemblyFormat = "($base^)? `[` $offset `]` attr-dict `:` type($result)";
}

def QFuse_DotBytesOp : QFuse_Op<"dot_bytes", [Pure]> {
  let summary = "`sum` plus the products of two words' four signed bytes";
  let arguments = (ins I32:$sum, I32:$first, I32:$second);
  let results = (outs I32:$result);
  let assemblyFormat = "operands attr-dict";
}

def QFuse_TwoFloats : FixedVectorOfLengthAndType<[2], [F32]>,
    BuildableType<"::mlir::VectorType::get(2, $_builder.getF32Type())">;

def QFuse_PackHalvesOp : QFuse_Op<"pack_halves", [Pure]> {
  let summary = "Two floats as the bits of two f16, the first lowest";
  let description = [{
    It rounds to the nearest even one, unless the floats are `exact` in f16.
    A device needs no arithmetic in f16 for this.
  }];
  let arguments = (ins QFuse_TwoFloats:$floats, UnitAttr:$exact);
  let results = (outs I32:$result);
  let assemblyFormat = "(`exact` $exact^)? $floats attr-dict";
}

def QFuse_UnpackHalvesOp : QFuse_Op<"unpack_halves", [Pure]> {
  let summary = "The inverse of `qfuse.pack_halves`";
  let arguments = (ins I32:$bits);
  let results = (outs QFuse_TwoFloats:$result);
  let assemblyFormat = "$bits attr-dict";
}

#endif // QFUSE_DIALECT_DEVICEOPS_TD
