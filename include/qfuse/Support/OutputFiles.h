//===- OutputFiles.h - Writing all or nothing, and losing nothing ---------===//
//
// Every command writes through OutputFiles, which holds the one rule: an input
// is never replaced, and what qfuse did not write only with --force.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_SUPPORT_OUTPUTFILES_H
#define QFUSE_SUPPORT_OUTPUTFILES_H

#include "qfuse/Support/Error.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"

#include <list>

namespace qfuse {

/// Whether `path` is one of InputFile::listOpened(), under any name.
bool isInput(StringRef path);

/// What starts and ends a comment of one line.
struct Comment {
  StringRef start, end = "";
};
constexpr Comment kCComment = {"/* ", " */"};

/// Files that appear together or not at all. Each is written beside its
/// destination, and only commit() replaces what was there.
class OutputFiles {
public:
  explicit OutputFiles(bool force) : force(force) {}
  OutputFiles(const OutputFiles &) = delete;
  OutputFiles &operator=(const OutputFiles &) = delete;
  ~OutputFiles();

  /// Vouches that qfuse wrote a file whose contents cannot say so.
  void adopt(StringRef path) { adopted.insert(path); }
  /// Names an input that is read later, or that qfuse wrote itself.
  void protect(StringRef path) { inputs.push_back(path.str()); }
  /// Applies the rule, as all below do. Call it to refuse before long work.
  Error checkReplacing(StringRef path) const;

  /// Makes missing folders. The path "-" is stdout, which is written at once.
  Error write(StringRef path, function_ref<Error(llvm::raw_fd_ostream &)> body);
  Error write(StringRef path, StringRef contents);
  /// Starts a file, but not stdout, with the mark of Authorship.h.
  Error writeMarked(StringRef path, Comment comment, StringRef text);
  Error remove(StringRef path);

  /// Takes turns with other processes in the last file's folder.
  Error commit();

private:
  bool force;
  llvm::StringSet<> adopted;
  std::list<std::pair<std::string, llvm::sys::fs::TempFile>> pending;
  std::vector<std::string> inputs, removed;
};

} // namespace qfuse

#endif // QFUSE_SUPPORT_OUTPUTFILES_H
