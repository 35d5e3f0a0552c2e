//===- Types.td - Types of the qfuse dialect ------------------------------===//

#ifndef QFUSE_DIALECT_TYPES_TD
#define QFUSE_DIALECT_TYPES_TD

include "qfuse/Dialect/Dialect.td"

class QFuse_Type<string name, string typeMnemonic> : TypeDef<QFuse_Dialect, name> {
  let mnemonic = typeMnemonic;
}

def QFuse_BatchType : QFuse_Type<"Batch", "batch"> {
  let summary = "Which tokens a chunk's rows are";
  let description = [{
    The rows are "segments": some consecutive tokens of each of several
    sequences. The batch says how many tokens came before each segment, which
    of them are padding, and where the sequence's pages and recurrent state lie.
    Only `qfuse.take_rows` and the ops that use a state read it.
  }];
}

def QFuse_CacheType : QFuse_Type<"Cache", "cache"> {
  let summary = "A handle to keys and values";
  let description = [{
    Each token has `heads` keys and as many values, of `size` numbers. With 16
    `bits` these are f16. With 8 they are integers, with a scale for each token
    and head. A token sees the last `window` tokens, itself included, or with 0
    all. A `local` cache is no state: it holds just the rows of one call,
    and with 32 bits it holds them exactly.

    A `latent` cache holds only keys, whose first so many numbers also serve as
    the value.

    (C1) There are from 1 to 1024 heads, of a size from 1 to 1024.
    (C2) There are 8 or 16 bits, or if it is local 32. A window fits an i32, and
         is not local.
    (C3) A latent cache has 16 bits, and values no longer than its keys.
  }];
  let parameters = (ins "int64_t":$heads, "int64_t":$size,
                        DefaultValuedParameter<"bool", "false">:$local,
                        DefaultValuedParameter<"int64_t", "0">:$window,
                        DefaultValuedParameter<"int64_t", "16">:$bits,
                        DefaultValuedParameter<"int64_t", "0">:$latent);
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{
    int64_t getWidth() const { return getHeads() * getSize(); }
    int64_t getValueSize() const { return getLatent() ? getLatent() : getSize(); }
    /// The group of pages that it would be if it were alone.
    runtime::PageGroup getGroup() const;
  }];
  let genVerifyDecl = 1;
}

def QFuse_RecurrentType : QFuse_Type<"Recurrent", "recurrent"> {
  let summary = "A handle to the floats that a recurrence carries on";
  let description = [{
    They start as zeros. The op that updates them decides their order.

    (C1) There are at most 2^32.
  }];
  let parameters = (ins "int64_t":$floats);
  let assemblyFormat = "`<` $floats `>`";
  let extraClassDeclaration = [{
    /// In whole cache lines.
    int64_t getBytes() const;
  }];
  let genVerifyDecl = 1;
}

def QFuse_PoolType : QFuse_Type<"Pool", "pool"> {
  let summary = "The runtime's threads";
}

def QFuse_BindingsType : QFuse_Type<"Bindings", "bindings"> {
  let summary = "The buffers that the runtime passes to an entry";
}

#endif // QFUSE_DIALECT_TYPES_TD
