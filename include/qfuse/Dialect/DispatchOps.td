//===- DispatchOps.td - A forward function's parallel loops ---------------===//

#ifndef QFUSE_DIALECT_DISPATCHOPS_TD
#define QFUSE_DIALECT_DISPATCHOPS_TD

include "qfuse/Dialect/ModelOps.td"

def QFuse_DispatchOp
    : QFuse_Op<"dispatch", [SingleBlock, NoRegionArguments, RecursiveMemoryEffects]> {
  let summary = "Ops that run with no barrier between them";
  let description = [{
    It becomes one parallel loop, and each task runs its share of every op in
    turn. The results are the values that are needed afterwards.

        %h = qfuse.dispatch panels {
          %gates = qfuse.matmul %packed, %w1 : ...
          %values = qfuse.matmul %packed, %w2 : ...
          %0 = linalg.generic ins(%gates, %values) ...
          qfuse.yield %0 : tensor<?x8192xf32>
        } : tensor<?x8192xf32>

    (C1) Each op is a view or can be split in that way, and all of the latter
         have equally many rows. With `own` there is one.
    (C2) An op reads no more of an earlier op's result than its task has made.
    (C3) It yields its results, each of which it has made.
  }];
  let arguments = (ins QFuse_Split:$split);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$split $region attr-dict (`:` type($results)^)?";
  let hasRegionVerifier = 1;
}

def QFuse_YieldOp : QFuse_Op<"yield", [Pure, Terminator, HasParent<"DispatchOp">]> {
  let summary = "The results of a dispatch";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def QFuse_SliceOp
    : QFuse_Op<"slice", [SingleBlock, NoRegionArguments, NoTerminator,
                         RecursiveMemoryEffects]> {
  let summary = "One task's share of a formula";
  let description = [{
    Runs just those iterations of a `linalg.generic` on memrefs that write the
    row, or the panel of 64 columns, that `index` numbers.

    (C1) It holds one such op, which can be split in that way.
  }];
  let arguments = (ins QFuse_Split:$split, Index:$index);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$split `[` $index `]` $region attr-dict";
  let hasRegionVerifier = 1;
}

def QFuse_BindingOp : QFuse_Op<"binding", [Pure]> {
  let summary = "One `runtime::Buffer` of an entry's bindings";
  let description = [{
    (C1) `slot` is one that `runtime::Slot` has.
  }];
  let arguments = (ins QFuse_BindingsType:$bindings,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$slot);
  let results = (outs MemRefRankOf<[I8], [1]>:$bytes, Index:$rows, Index:$stride,
                      Index:$next);
  let assemblyFormat = "$bindings `[` $slot `]` attr-dict `:` type($bytes)";
  let hasVerifier = 1;
}

#endif // QFUSE_DIALECT_DISPATCHOPS_TD
