//===- Tables.h - Reading the tables of text ------------------------------===//
//
// Every read is checked against its table, and gives zeros past it. So no file,
// however it was made, leads a reader outside of it.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_TEXT_TABLES_H
#define QFUSE_RUNTIME_TEXT_TABLES_H

#include "qfuse/ABI/TextTables.h"
#include "qfuse/Runtime/Text/Utf8.h"

namespace qfuse::text {

template <typename T>
struct View {
  [[gnu::always_inline]] T operator[](uint32_t index) const {
    T element = {};
    if (index < count)
      __builtin_memcpy(&element, data + size_t(index) * sizeof(T), sizeof(T));
    return element;
  }

  const uint8_t *data;
  uint32_t count;
};

struct Tables {
  template <typename T>
  [[gnu::always_inline]] View<T> view(Table<T> table) const {
    bool fits =
        table.offset + int64_t(table.count) * int64_t(sizeof(T)) <= all.size;
    return fits ? View<T>{all.data + table.offset, table.count} : View<T>{};
  }
  Bytes read(Text text) const {
    View<uint8_t> bytes = view(text);
    return {bytes.data, bytes.count};
  }
  /// For a text that a zero ends.
  const char *readString(Text text) const {
    Bytes bytes = read(text);
    return bytes.size > 0 && bytes.data[bytes.size - 1] == 0
               ? reinterpret_cast<const char *>(bytes.data)
               : "";
  }
  /// The string at that value of a mapping.
  Bytes readMapped(const Mapping &mapping, uint32_t value) const {
    View<uint8_t> texts = view(mapping.texts);
    uint32_t end = value;
    while (texts[end] != 0)
      ++end;
    return end == value ? Bytes() : Bytes{texts.data + value, end - value};
  }

  bool contains(Table<Range> set, uint32_t code) const {
    View<Range> ranges = view(set);
    uint32_t low = 0;
    for (uint32_t high = ranges.count; low < high;) {
      uint32_t middle = (low + high) / 2;
      if (ranges[middle].last < code)
        low = middle + 1;
      else
        high = middle;
    }
    return low < ranges.count && ranges[low].first <= code;
  }

  /// Calls `found(size, value)` for each key that `text` starts with, the
  /// shortest first. Returns the bytes that it read.
  template <typename Found>
  [[gnu::always_inline]] int64_t forEachKey(const Trie &trie, Bytes text,
                                            Found found) const {
    View<Trie::Node> nodes = view(trie.nodes);
    int64_t size = 0;
    for (uint32_t base = trie.rootBase; base != 0 && size < text.size;) {
      uint8_t byte = text.data[size++];
      Trie::Node node = nodes[base + byte];
      if (node.label != byte)
        break;
      if (node.value != 0)
        found(size, node.value - 1);
      base = node.base;
    }
    return size;
  }
  /// The size is 0 if there is none.
  struct Key {
    int64_t size = 0;
    uint32_t value = 0;
  };
  [[gnu::always_inline]] Key findLongest(const Trie &trie, Bytes text) const {
    Key key;
    forEachKey(trie, text,
               [&](int64_t size, uint32_t value) { key = {size, value}; });
    return key;
  }

  Bytes all;
  Root root;
};

/// Its rank is 0 if the two do not merge.
[[gnu::always_inline]] inline Merge findMerge(View<Merge> merges, uint32_t left,
                                              uint32_t right) {
  for (uint32_t probe = 0; probe < merges.count; ++probe) {
    Merge merge =
        merges[(Merge::hash(left, right) + probe) & (merges.count - 1)];
    if (merge.rank == 0 || (merge.left == left && merge.right == right))
      return merge;
  }
  return {};
}

inline Tables openTables(Bytes all) {
  Tables tables = {all, {}};
  tables.root = tables.view(Table<Root>{0, 1})[0];
  return tables;
}

} // namespace qfuse::text

#endif // QFUSE_RUNTIME_TEXT_TABLES_H
