//===- Windows.cpp - Text as tokens ---------------------------------------===//

#include "qfuse/Calibration/Windows.h"

#include "qfuse/Text/Text.h"

using namespace qfuse;

Expected<std::vector<Window>> qfuse::readWindows(StringRef file,
                                                 const Checkpoint &checkpoint,
                                                 int64_t length,
                                                 int64_t vocabulary) {
  QFUSE_ASSIGN(text::Tokenized read,
               text::tokenizeFile({checkpoint.metadata.get(),
                                   {checkpoint.getFolder()},
                                   checkpoint.path},
                                  file));
  auto &[before, tokens] = read;
  for (int32_t token : llvm::concat<int32_t>(before, tokens))
    if (token >= vocabulary)
      return fail(
          "{0}: its token {1} is outside the vocabulary of {2}, which has {3}",
          file, token, checkpoint.path, vocabulary);

  std::vector<Window> windows;
  size_t step = std::max<int64_t>(length - std::ssize(before), 1);
  for (size_t first = 0; first + 1 < tokens.size(); first += step)
    llvm::append_range(windows.emplace_back(before),
                       ArrayRef(tokens).slice(first).take_front(step));
  if (windows.empty())
    return fail("{0}: the text must have two tokens or more", file);
  return windows;
}

std::vector<Window> qfuse::takeEvenly(std::vector<Window> &windows,
                                      size_t count) {
  count = std::min(count, windows.size());
  std::vector<Window> taken;
  taken.reserve(count);
  for (size_t index = 0; index < count; ++index)
    taken.push_back(std::exchange(
        windows[(2 * index + 1) * windows.size() / (2 * count)], {}));
  llvm::erase(windows, Window());
  return taken;
}

int64_t qfuse::countTokens(ArrayRef<Window> windows) {
  return llvm::sum_of(llvm::map_range(
      windows, [](const Window &window) { return std::ssize(window); }));
}
