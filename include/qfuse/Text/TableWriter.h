//===- TableWriter.h - Laying out the tables of text ----------------------===//

#ifndef QFUSE_TEXT_TABLEWRITER_H
#define QFUSE_TEXT_TABLEWRITER_H

#include "qfuse/Runtime/Text/Tables.h"
#include "qfuse/Text/Unicode.h"

namespace qfuse::text {

class TableWriter {
public:
  template <typename T>
  Table<T> add(const std::vector<T> &elements) {
    return {append(elements.data(), elements.size() * sizeof(T), alignof(T)),
            uint32_t(elements.size())};
  }
  Text addText(StringRef text) {
    return {append(text.data(), text.size(), 1), uint32_t(text.size())};
  }
  /// With a zero after it.
  Text addString(const Twine &text) { return addText(text.str() + '\0'); }

  /// Of equal keys, the first counts.
  using Entries = std::vector<std::pair<std::string, uint32_t>>;
  Expected<Trie> addTrie(Entries entries);
  Expected<Mapping> addMapping(const Replacements &replacements);
  /// Of equal pairs, the last counts.
  Table<Merge> addMerges(ArrayRef<Merge> merges);

  /// What has been written so far, until more is.
  Tables read() const;
  /// All the tables, with the root at their start.
  std::string finish() &&;

  Root root = {};

private:
  uint32_t append(const void *data, size_t size, size_t alignment);

  std::string bytes = std::string(sizeof(Root), '\0');
};

} // namespace qfuse::text

#endif // QFUSE_TEXT_TABLEWRITER_H
