//===- Text.cpp - Numbers, tables and progress for people -----------------===//

#include "qfuse/Support/Text.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/Unicode.h"

using namespace qfuse;

static constexpr StringLiteral kClearLine = "\r\033[K";

std::string qfuse::withCommas(int64_t number) {
  return formatv("{0:N}", number);
}

std::string qfuse::humanBytes(int64_t bytes) {
  if (bytes < 1000)
    return formatv("{0} B", bytes);
  double value = double(bytes) / 1000;
  StringRef units = "kMGTPE";
  for (; bytes >= 1'000'000; bytes /= 1000) {
    value /= 1000;
    units = units.drop_front();
  }
  return formatv("{0:F1} {1}B", value, units.front());
}

std::string qfuse::counted(int64_t count, StringRef noun) {
  return formatv("{0:N} {1}{2}", count, noun, count == 1 ? "" : "s");
}

std::string qfuse::printable(StringRef text) {
  std::string result;
  for (const llvm::UTF8 *next = text.bytes_begin(); next != text.bytes_end();) {
    const llvm::UTF8 *first = next;
    llvm::UTF32 character = 0;
    if (llvm::convertUTF8Sequence(&next, text.bytes_end(), &character,
                                  llvm::strictConversion) !=
        llvm::conversionOK) {
      result += formatv("\\x{0:X-2}", *first);
      next = first + 1;
    } else if (llvm::sys::unicode::isPrintable(int(character))) {
      result.append(first, next);
    } else {
      result += formatv("\\u{0:X-4}", character);
    }
  }
  return result;
}

void TextTable::add(std::vector<std::string> row) {
  for (std::string &cell : row)
    cell = printable(cell);
  rows.push_back(std::move(row));
}

TextTable::TextTable(std::vector<std::string> headings) {
  for (std::string &heading : headings) {
    alignsRight.push_back(heading.starts_with('>'));
    heading.erase(0, alignsRight.back() ? 1 : 0);
  }
  add(std::move(headings));
}

void TextTable::print(raw_ostream &out) const {
  std::vector<size_t> widths(alignsRight.size());
  for (const std::vector<std::string> &row : rows)
    for (auto [width, cell] : llvm::zip(widths, row))
      width = std::max(width, cell.size());
  for (const std::vector<std::string> &row : rows) {
    std::string line;
    for (auto [cell, width, right] : llvm::zip(row, widths, alignsRight)) {
      std::string padding(width - cell.size(), ' ');
      line += right ? padding + cell : cell + padding;
      line += "  ";
    }
    out << StringRef(line).rtrim() << "\n";
  }
}

/// Null if there is none.
static raw_ostream *findTerminal() {
  static std::optional<llvm::raw_fd_ostream> named;
  if (const char *path = std::getenv("QFUSE_TERMINAL"); path && !named) {
    std::error_code ignored;
    named.emplace(path, ignored, llvm::sys::fs::CD_OpenExisting);
  }
  raw_ostream &out = named ? *named : llvm::errs();
  return out.is_displayed() ? &out : nullptr;
}

Progress::Progress(std::string label, int64_t total)
    : label(std::move(label)), total(std::max<int64_t>(total, 1)) {
  advance(0);
}

Progress::~Progress() {
  if (raw_ostream *terminal = findTerminal())
    *terminal << kClearLine;
}

void Progress::advance(int64_t amount) {
  done += amount;
  int64_t percent = 100 * done / total;
  raw_ostream *terminal = std::exchange(shownPercent, percent) == percent
                              ? nullptr
                              : findTerminal();
  if (!terminal)
    return;
  *terminal << kClearLine << label;
  if (total > 1)
    *terminal << ": " << percent << "%";
}
