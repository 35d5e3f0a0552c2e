//===- Launches.cpp - Dispatches as a GPU's programs ----------------------===//

#include "qfuse/Transforms/Schedule/Launches.h"

#include "qfuse/Transforms/Schedule/Schedulable.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace qfuse;

/// The rows that an expert's tile is chosen for, after sorting.
static constexpr int64_t kRowsPerExpert = 16;

ProgramOp qfuse::createProgram(Location loc, const Twine &name, Job job,
                               ArrayRef<WarpTile> tiles) {
  OpBuilder builder(loc.getContext());
  auto list =
      llvm::map_to_vector(tiles, [&](const WarpTile &tile) -> Attribute {
        return tile.getAttr(loc.getContext());
      });
  // PTX has no other characters in its names.
  std::string plain = name.str();
  std::ranges::replace_if(plain, std::not_fn(llvm::isAlnum), '_');
  return ProgramOp::create(builder, loc, plain, job, /*kernel=*/nullptr,
                           builder.getArrayAttr(list), /*grids=*/nullptr);
}

Outliner Launcher::start(Job job, ArrayRef<WarpTile> tiles, int64_t columns) {
  StringRef name = source.getName().rsplit('.').first;
  ProgramOp program = createProgram(
      b.getLoc(), stringifyJob(job) + Twine(programs++) + "_" + name, job,
      tiles);
  b.symbols.insert(program, source->getIterator());
  return {b, program, rows, columns};
}

void Launcher::run(Job job, ArrayRef<WarpTile> tiles, int64_t columns,
                   ArrayRef<Operation *> ops, DispatchOp prologue) {
  Outliner outliner = start(job, tiles, columns);
  if (prologue)
    for (Operation *op : prologue.getOps<Dispatchable>())
      outliner.add(op, /*keeps=*/isa<WriteCacheOp>(op));
  for (Operation *op : ops)
    outliner.add(op);
  outliner.launch();
}

void Launcher::copy(Value tensor, const Place &to) {
  rows = to.rows;
  Outliner outliner = start(Job::Rows, kPlainTile, 1);
  outliner.addCopy(tensor, to);
  outliner.launch();
}

// Nothing in the dispatch reads packed rows, so those for sides can come last.
void Launcher::launchRows(const Ops &ops) {
  Ops plain, prepared;
  for (Operation *op : ops) {
    auto pack = dyn_cast<PackActivationsOp>(op);
    if (!pack || !b.kernels.findPackings(pack).empty())
      (pack && pack.getWeight() ? prepared : plain).push_back(op);
  }
  if (!plain.empty())
    run(Job::Rows, kPlainTile, 1, plain);
  for (Operation *op : prepared)
    run(Job::Prepare, kPlainTile,
        countPreparers(getScheme(op->getOperand(1).getType()).sides), op);
}

void Launcher::launchPanels(const Ops &ops, DispatchOp prologue) {
  auto matmuls = llvm::filter_to_vector(ops, llvm::IsaPred<MatmulOp>);
  llvm::sort(matmuls, [](Operation *x, Operation *y) {
    int64_t wider = widthOf(x->getResult(0)) - widthOf(y->getResult(0));
    return wider != 0 ? wider > 0 : x->isBeforeInBlock(y);
  });
  auto kernels = llvm::map_to_vector(matmuls, [&](Operation *op) {
    return b.kernels.find(op->getOperand(1));
  });
  int64_t columns = 0;
  for (ArrayRef<Operation *> chain : findChains(ops))
    columns = roundUp(columns, kMaxTileChannels) +
              widthOf(chain.front()->getResult(0));
  SmallVector<WarpTile> tiles = fitTiles(
      kernels, prologue ? 1 : getConstantIntValue(rows).value_or(0), columns);
  if (pending && !prologue)
    llvm::erase_if(tiles, [](const WarpTile &tile) { return tile.upTo == 1; });
  run(Job::Multiply, tiles, columns, ops, prologue);
}

void Launcher::launchAttention(AttentionOp op, DispatchOp prologue) {
  AttentionWork work(op);
  auto attend = [&](bool isCut) {
    WarpTile tile = work.getTile(isCut);
    run(Job::Attend, tile, work.countColumns(tile), {op}, prologue);
    if (isCut)
      run(Job::Join, tile, work.heads * work.group, {op});
  };
  if (prologue || !work.hasSpans)
    return attend(work.hasSpans);
  b.branch(
      b.atMost(rows, b.index(AttentionWork::kMaxCutRows)),
      [&] { attend(true); }, [&] { attend(false); });
}

void Launcher::launchExperts(GroupedMatmulOp op) {
  ExpertWork work(op);
  auto kernels = llvm::map_to_vector(
      op.getStacks(), [&](Value stack) { return b.kernels.find(stack); });
  int64_t columns = roundUp(work.n, kMaxTileChannels);
  if (work.gathers())
    run(Job::Gather, kPlainTile, work.chosen * work.preparers, {op});
  b.branch(
      b.atMost(rows, b.index(ExpertWork::kMaxUnsortedRows)),
      [&] {
        run(Job::Choices, fitTiles(kernels, 1, work.chosen * work.n),
            work.chosen * columns, {op});
      },
      [&] {
        run(Job::Sort, kPlainTile, work.experts, {op});
        run(Job::Experts,
            fitTiles(kernels, kRowsPerExpert, work.experts * work.n),
            work.experts * columns, {op});
      });
}

void Launcher::launchAfter(DispatchOp prologue, DispatchOp dispatch) {
  auto ops = llvm::to_vector_of<Operation *>(dispatch.getOps<Dispatchable>());
  b.setLoc(ops.front()->getLoc());
  if (dispatch.getSplit() == Split::Rows)
    return launchRows(ops);
  llvm::TypeSwitch<Operation *>(ops.front())
      .Case([&](AttentionOp op) { launchAttention(op, prologue); })
      .Case([&](GroupedMatmulOp op) { launchExperts(op); })
      .Case([&](ConvolveOp op) {
        run(Job::Convolve, kPlainTile, widthOf(op), ops);
      })
      .Case([&](DeltaRuleOp op) {
        run(Job::Recur, kPlainTile, widthOf(op), ops);
      })
      .Case([&](MatmulOp) { launchPanels(ops, prologue); })
      .Default([&](Operation *) { launchRows(ops); });
}

void Launcher::launch(DispatchOp dispatch) {
  if (isPrologue(dispatch) && !pending) {
    pending = dispatch;
    return;
  }
  rows =
      b.countRows(*RowCount::ofWork(*dispatch.getOps<Dispatchable>().begin()));
  if (!pending)
    return launchAfter(nullptr, dispatch);
  b.branch(
      b.atMost(rows, b.index(1)), [&] { launchAfter(pending, dispatch); },
      [&] {
        launchAfter(nullptr, pending);
        launchAfter(nullptr, dispatch);
      });
  pending = nullptr;
}
