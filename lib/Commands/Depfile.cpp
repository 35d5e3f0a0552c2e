//===- Depfile.cpp - The files that a compilation read --------------------===//

#include "qfuse/Commands/Commands.h"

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

std::string qfuse::makeDepfile(const ImportOptions &options,
                               const CodeOptions &code, StringRef output) {
  // A folder that was named is listed too: it changes when a file is added.
  std::set<std::string> paths = InputFile::listOpened();
  paths.insert({options.input, options.modelConfig, code.tuning});
  std::string rule = quoteForMake(output) + ":";
  for (const std::string &path : paths)
    if (fs::exists(path))
      rule += " \\\n  " + quoteForMake(path);
  return rule + "\n";
}
