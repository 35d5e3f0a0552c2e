//===- Inputs.cpp - The files that a compilation reads --------------------===//

#include "qfuse/Driver/Commands.h"

#include <set>

using namespace qfuse;
namespace fs = llvm::sys::fs;

static std::string quoteForMake(StringRef path) {
  llvm::SmallString<128> absolute(path);
  (void)fs::make_absolute(absolute);
  std::string quoted;
  for (char c : absolute) {
    if (StringRef(" #$").contains(c))
      quoted += c == '$' ? '$' : '\\';
    quoted += c;
  }
  return quoted;
}

/// What was named, and the shards. Some need not exist.
static std::set<std::string> listInputs(const ImportOptions &options,
                                        const Checkpoint *checkpoint) {
  std::set<std::string> paths = {options.input, options.config,
                                 options.modelConfig};
  if (checkpoint) {
    paths.insert(checkpoint->getFolder() + "/config.json");
    for (const auto &[name, tensor] : checkpoint->tensors)
      paths.insert(tensor.file->path);
  }
  return paths;
}

Error qfuse::protectInputs(Compilation &compilation, StringRef output) {
  if (!fs::is_regular_file(output))
    return Error::success();
  // The early stages of saved IR work without its checkpoint.
  const Checkpoint *checkpoint =
      llvm::expectedToOptional(compilation.getCheckpoint()).value_or(nullptr);
  for (const std::string &path : listInputs(compilation.options, checkpoint))
    if (fs::equivalent(path, output))
      return fail("{0}: -o would overwrite this input", output);
  return Error::success();
}

Expected<std::string> qfuse::makeDepfile(Compilation &compilation,
                                         StringRef output) {
  const ImportOptions &options = compilation.options;
  QFUSE_ASSIGN(const Checkpoint *checkpoint, compilation.getCheckpoint());
  std::set<std::string> paths = listInputs(options, checkpoint);
  std::vector<std::string> folders = {options.input, options.modelConfig};
  if (checkpoint)
    folders.push_back(checkpoint->getFolder());
  // Any JSON file may hold a config.
  for (const std::string &folder : folders) {
    if (!fs::is_directory(folder))
      continue;
    QFUSE_ASSIGN(std::vector<std::string> files, listFiles(folder, ".json"));
    paths.insert(files.begin(), files.end());
  }

  // A folder that was named is listed too: it changes when a file is added.
  std::string rule = quoteForMake(output) + ":";
  for (const std::string &path : paths)
    if (fs::exists(path))
      rule += " \\\n  " + quoteForMake(path);
  return rule + "\n";
}
