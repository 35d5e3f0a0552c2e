//===- FormDispatches.cpp - Group the ops that need no barrier ------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Schedule/Schedulable.h"

#include "mlir/Analysis/TopologicalSortUtils.h"

namespace qfuse {
#define GEN_PASS_DEF_FORMDISPATCHESPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {

/// One dispatch, or a call, which has no split.
struct Group {
  std::optional<Split> split;
  std::optional<RowCount> rows;
  SmallVector<Operation *> ops;
};

/// Puts each op into the first group that it can join, so independent ops, such
/// as the matmuls of queries, keys and values, share one barrier.
class Grouper {
public:
  void add(Operation *op);

  std::vector<Group> groups;

private:
  /// Null for a value that is there from the start.
  const size_t *findGroup(Value value) const {
    auto found = positions.find(value.getDefiningOp());
    return found == positions.end() ? nullptr : &found->second;
  }
  bool canJoin(Dispatchable op, size_t position) const;

  llvm::DenseMap<Operation *, size_t> positions;
};

} // namespace

bool Grouper::canJoin(Dispatchable op, size_t position) const {
  const Group &group = groups[position];
  if (!group.split || group.split == Split::Own || !op.canSplit(*group.split) ||
      group.rows != RowCount::ofWork(op))
    return false;
  bool follows = false;
  for (Value input : getInputs(op)) {
    const size_t *made = findGroup(input);
    if (!made || *made != position)
      continue;
    if (!canFollow(op, input, *group.split))
      return false;
    follows = true;
  }
  // Whole rows suit a formula better, unless it finishes a matmul's panel while
  // that is in the cache.
  return follows || group.split == Split::Rows || !op.canSplit(Split::Rows);
}

void Grouper::add(Operation *op) {
  std::optional<size_t> latest;
  for (Value input : getInputs(op))
    if (const size_t *made = findGroup(input))
      latest = std::max(latest.value_or(0), *made);

  size_t position = latest.value_or(0);
  if (auto work = dyn_cast<Dispatchable>(op)) {
    while (position < groups.size() && !canJoin(work, position))
      ++position;
    if (position == groups.size())
      groups.push_back(
          {*llvm::find_if(ArrayRef{Split::Rows, Split::Panels, Split::Own},
                          [&](Split split) { return work.canSplit(split); }),
           RowCount::ofWork(op)});
  } else if (isa<func::CallOp, DispatchOp>(op)) {
    position = groups.size();
    groups.emplace_back();
  } else if (!latest || !isView(op)) {
    return;
  }
  groups[position].ops.push_back(op);
  positions[op] = position;
}

static void buildDispatch(const Group &group, Operation *before) {
  SmallVector<Value> needed;
  for (Operation *op : group.ops)
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUsers(), [&](Operation *user) {
            return !llvm::is_contained(
                group.ops, op->getBlock()->findAncestorOpInBlock(*user));
          }))
        needed.push_back(result);

  ImplicitLocOpBuilder b(group.ops.front()->getLoc(), before);
  auto dispatch =
      DispatchOp::create(b, ValueRange(needed).getTypes(), *group.split);
  Block *body = b.createBlock(&dispatch.getRegion());
  for (Operation *op : group.ops)
    op->moveBefore(body, body->end());
  for (auto [inner, outer] : llvm::zip(needed, dispatch.getResults()))
    inner.replaceUsesWithIf(outer, [&](OpOperand &use) {
      return !dispatch->isAncestor(use.getOwner());
    });
  YieldOp::create(b, needed);
}

namespace {
struct FormDispatches : qfuse::impl::FormDispatchesPassBase<FormDispatches> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void FormDispatches::runOnOperation() {
  if (failed(checkSchedulable(getOperation())))
    return signalPassFailure();
  for (func::FuncOp function : getForwardFunctions(getOperation())) {
    Block &body = function.front();
    Grouper grouper;
    for (Operation &op : body.without_terminator())
      grouper.add(&op);
    for (const Group &group : grouper.groups) {
      if (group.split)
        buildDispatch(group, body.getTerminator());
      else
        for (Operation *op : group.ops)
          op->moveBefore(body.getTerminator());
    }
    // A free op may still need a result, if only for its type.
    sortTopologically(&body);
  }
}
