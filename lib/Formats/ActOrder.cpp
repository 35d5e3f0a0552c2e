//===- ActOrder.cpp - Groups that are scattered along K -------------------===//

#include "qfuse/Formats/ActOrder.h"

#include "llvm/Support/Endian.h"

using namespace qfuse;

namespace {

struct Grouping {
  /// The columns, group by group. Empty if the tensor was never filled in.
  std::vector<int32_t> order;
  int64_t size = 0;
};

} // namespace

static Expected<Grouping> readGrouping(const Tensor &indices, int64_t k,
                                       int64_t groups) {
  QFUSE_TRY(indices.expectDtype({"I32"}));
  QFUSE_TRY(indices.expectShape(k, "for one group index per column"));
  QFUSE_ASSIGN(std::vector<uint8_t> bytes, indices.readBytes(0, indices.bytes));
  if (llvm::all_of(bytes, [](uint8_t byte) { return byte == UINT8_MAX; }))
    return Grouping();

  std::vector<std::vector<int32_t>> members(groups);
  for (int32_t column = 0; column < k; ++column) {
    auto group = int32_t(llvm::support::endian::read32le(&bytes[4L * column]));
    if (group < 0 || group >= groups)
      return indices.reject(formatv("puts column {0} in group {1}, but there "
                                    "are scales for {2} groups",
                                    column, group, groups));
    members[group].push_back(column);
  }
  Grouping grouping{.size = std::ssize(members.front())};
  for (auto [group, columns] : llvm::enumerate(members)) {
    int64_t left = k - std::ssize(grouping.order);
    if (columns.empty() || std::ssize(columns) != std::min(grouping.size, left))
      return indices.reject(
          formatv("gives group 0 {0} columns and group {1} {2}, but only the "
                  "last group may be smaller, and none empty",
                  grouping.size, group, columns.size()));
    llvm::append_range(grouping.order, columns);
  }
  if (std::ssize(grouping.order) != k)
    return indices.reject("gives the last group more columns than the first");
  return grouping;
}

Error qfuse::describeOrder(const Checkpoint &checkpoint, StringRef layer,
                           StringRef part, Reading &reading) {
  if (!checkpoint.has(layer, part)) {
    reading.lacksOrder = reading.groups > 1 ? part : "";
    return Error::success();
  }
  QFUSE_ASSIGN(Tensor indices, checkpoint.get(layer, part));
  QFUSE_ASSIGN(Grouping grouping,
               readGrouping(indices, reading.k, reading.groups));
  reading.bytes += indices.bytes;
  reading.scheme.sides.order = !llvm::is_sorted(grouping.order);
  if (reading.groups > 1 && grouping.size > 0)
    reading.scheme.group = grouping.size;
  return Error::success();
}

Error qfuse::applyOrder(const RowRequest &request, StringRef part, Rows &rows) {
  if (!request.checkpoint.has(request.layer, part))
    return Error::success();
  const Scheme &scheme = request.scheme;
  QFUSE_ASSIGN(Tensor indices, request.checkpoint.get(request.layer, part));
  QFUSE_ASSIGN(Grouping grouping,
               readGrouping(indices, request.k, scheme.groupCount(request.k)));
  if (grouping.size > 0 && grouping.size != scheme.groupSize(request.k))
    return indices.reject(formatv("makes groups of {0}, but the config says {1}"
                                  "\nnote: correct its group size",
                                  grouping.size, scheme.group));
  if (!scheme.sides.order)
    return Error::success();
  rows.order = std::move(grouping.order);
  reorderColumns(rows.order, rows.codes);
  return Error::success();
}
