//===- TableWriter.cpp - Laying out the tables of text --------------------===//

#include "qfuse/Text/TableWriter.h"

#include "qfuse/Text/Source.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/StringSet.h"

namespace qfuse::text {

uint32_t TableWriter::append(const void *data, size_t size, size_t alignment) {
  bytes.resize(llvm::alignTo(bytes.size(), alignment));
  bytes += StringRef(static_cast<const char *>(data), size);
  return uint32_t(bytes.size() - size);
}

namespace {
/// Finds room in a double array.
class Slots {
public:
  static constexpr uint32_t kLabels = 256, kMaxSlots = (1 << 24) - 2 * kLabels;

  /// A new base, whose slots for these rising labels are free.
  uint32_t take(ArrayRef<uint8_t> labels) {
    // Holes that are far behind fit few nodes, and searching them is quadratic.
    constexpr uint32_t kWindow = 2048;
    isTaken.resize(end + 3 * kLabels);
    isBase.resize(isTaken.size());
    int slot = int(std::max(end, kWindow + kLabels) - kWindow);
    for (;; ++slot) {
      slot = isTaken.find_first_unset_in(slot, isTaken.size());
      uint32_t base = slot - labels.front();
      if (isBase[base] || llvm::any_of(labels, [&](uint8_t label) {
            return isTaken[base + label];
          }))
        continue;
      isBase.set(base);
      for (uint8_t label : labels)
        isTaken.set(base + label);
      end = std::max(end, base + labels.back() + 1);
      return base;
    }
  }

  uint32_t end = kLabels;

private:
  llvm::BitVector isTaken, isBase;
};
} // namespace

Expected<Trie> TableWriter::addTrie(Entries entries) {
  using Entry = Entries::value_type;
  llvm::StringSet<> seen = {""};
  llvm::erase_if(entries, [&](const Entry &entry) {
    return !seen.insert(entry.first).second;
  });
  if (entries.empty())
    return Trie();
  llvm::sort(entries);
  /// The keys that go on from one node. Slot 0 stands for the root.
  struct Branch {
    ArrayRef<Entry> keys;
    size_t depth;
    uint32_t slot;
  };
  std::vector<Branch> pending = {{entries, 0, 0}};
  std::vector<Trie::Node> nodes;
  Slots slots;
  while (!pending.empty()) {
    auto [keys, depth, slot] = pending.back();
    pending.pop_back();
    SmallVector<uint8_t> labels;
    for (const Entry &key : keys)
      if (labels.empty() || labels.back() != uint8_t(key.first[depth]))
        labels.push_back(key.first[depth]);
    uint32_t base = slots.take(labels);
    if (slots.end > Slots::kMaxSlots)
      return fail("its tokens and rules need a trie of over {0:N} nodes",
                  Slots::kMaxSlots);
    nodes.resize(slots.end);
    nodes[slot].base = base;
    for (uint8_t label : labels) {
      ArrayRef<Entry> own = keys.take_while(
          [&](const Entry &key) { return uint8_t(key.first[depth]) == label; });
      keys = keys.drop_front(own.size());
      auto ends = [&](const Entry &key) {
        return key.first.size() == depth + 1;
      };
      nodes[base + label] = {label, 0,
                             ends(own.front()) ? own.front().second + 1 : 0};
      if (own = own.drop_while(ends); !own.empty())
        pending.push_back({own, depth + 1, base + label});
    }
  }
  uint32_t rootBase = nodes.front().base;
  nodes.front() = {};
  return Trie{add(nodes), rootBase};
}

Expected<Mapping> TableWriter::addMapping(const Replacements &replacements) {
  std::string texts;
  llvm::StringMap<uint32_t> places;
  Entries entries;
  for (const auto &[key, value] : replacements) {
    auto [place, isNew] = places.try_emplace(value, texts.size());
    if (isNew)
      texts += value + '\0';
    entries.emplace_back(key, place->second);
  }
  QFUSE_ASSIGN(Trie keys, addTrie(std::move(entries)));
  return Mapping{keys, addText(texts)};
}

Table<Merge> TableWriter::addMerges(ArrayRef<Merge> merges) {
  // Most pairs of a text have no merge, and a search for those ends only at a
  // free entry.
  std::vector<Merge> table(llvm::PowerOf2Ceil(merges.size() * 7 / 4));
  for (const Merge &merge : merges) {
    for (uint32_t place = Merge::hash(merge.left, merge.right);; ++place) {
      Merge &entry = table[place & (table.size() - 1)];
      if (entry.rank == 0 ||
          (entry.left == merge.left && entry.right == merge.right)) {
        entry = merge;
        break;
      }
    }
  }
  return add(table);
}

Tables TableWriter::read() const { return {toBytes(bytes), root}; }

std::string TableWriter::finish() && {
  static_assert(sizeof(Root) == sizeof(TokenizerTables) +
                                    sizeof(TemplateTables) +
                                    sizeof(ChatTables) +
                                    sizeof(SamplingTables) + sizeof(Root::pair),
                "padding would make the same input give other bytes");
  std::memcpy(bytes.data(), &root, sizeof(root));
  bytes.resize(llvm::alignTo(bytes.size(), 32));
  return std::move(bytes);
}

} // namespace qfuse::text
