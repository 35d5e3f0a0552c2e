//===- Windows.cpp - Text as tokens ---------------------------------------===//

#include "qfuse/Calibration/Windows.h"

#include "qfuse/Checkpoint/Json.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"

using namespace qfuse;

/// What `qfuse.tokenizing` answers. It reads the text's file itself.
static Expected<Json> askPython(StringRef model, StringRef file) {
  const char *named = std::getenv("QFUSE_PYTHON");
  llvm::ErrorOr<std::string> python =
      llvm::sys::findProgramByName(named && *named ? named : "python3");
  QFUSE_ASSIGN(TemporaryFolder folder, TemporaryFolder::create());
  std::string answer = folder.locate("tokens.json");
  // With -P, no module is taken from the working directory.
  if (python &&
      llvm::sys::ExecuteAndWait(
          *python, {*python, "-P", "-m", "qfuse.tokenizing", model, file},
          std::nullopt, {"", answer, ""}) == 0)
    if (auto buffer = llvm::MemoryBuffer::getFile(answer))
      return parseJson((*buffer)->getBuffer(), file);
  return fail(
      "{0}: reading text needs the tokenizers of qfuse's Python package\n"
      "note: run the package's own qfuse, or name a Python that has it in "
      "QFUSE_PYTHON",
      file);
}

Expected<std::vector<Window>> qfuse::readWindows(StringRef file,
                                                 const Checkpoint &checkpoint,
                                                 int64_t length,
                                                 int64_t vocabulary) {
  QFUSE_TRY(
      InputFile::open(file).takeError()); // So that it counts as an input.
  QFUSE_ASSIGN(
      Json answer,
      askPython(checkpoint.metadata ? checkpoint.path : checkpoint.getFolder(),
                file));
  if (answer.contains("error"))
    return fail("{0}", answer["error"].get<std::string>());
  Window before = answer["before"], tokens = answer["tokens"];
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
