//===- Text.h - Numbers, tables and progress for people -------------------===//

#ifndef QFUSE_SUPPORT_TEXT_H
#define QFUSE_SUPPORT_TEXT_H

#include "qfuse/Support/Error.h"

#include <vector>

namespace qfuse {

/// "19,859,746,560".
std::string withCommas(int64_t number);

/// "19.9 GB".
std::string humanBytes(int64_t bytes);

/// "1 layer", "2 layers".
std::string counted(int64_t count, StringRef noun);

/// For a name from the input: what a terminal would act on, such as an escape
/// or a change of direction, becomes "\u001B", and a stray byte "\xFF".
std::string printable(StringRef text);

/// Aligned columns of printable text. A heading that starts with '>' aligns its
/// column right.
class TextTable {
public:
  explicit TextTable(std::vector<std::string> headings);
  void add(std::vector<std::string> row);
  void print(raw_ostream &out) const;

private:
  std::vector<std::vector<std::string>> rows;
  std::vector<bool> alignsRight;
};

/// A line on stderr that follows long work and then vanishes. It shows only
/// on a terminal. A program that captures stderr names one in QFUSE_TERMINAL.
class Progress {
public:
  Progress(std::string label, int64_t total);
  Progress(const Progress &) = delete;
  Progress &operator=(const Progress &) = delete;
  ~Progress();

  void advance(int64_t amount = 1);

private:
  std::string label;
  int64_t total, done = 0, shownPercent = -1;
};

} // namespace qfuse

#endif // QFUSE_SUPPORT_TEXT_H
