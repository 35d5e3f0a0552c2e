//===- OutputFiles.cpp - Writing all or nothing, and losing nothing -------===//

#include "qfuse/Support/OutputFiles.h"

#include "qfuse/Support/Authorship.h"
#include "qfuse/Support/Files.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Path.h"

#include <cerrno>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

using namespace qfuse;
namespace fs = llvm::sys::fs;

static Error cannotWrite(StringRef path, StringRef why) {
  return fail("{0}: cannot write: {1}", path, why);
}

static std::string getFolder(StringRef path) {
  StringRef parent = llvm::sys::path::parent_path(path);
  return parent.empty() ? "." : parent.str();
}

bool qfuse::isInput(StringRef path) {
  return llvm::any_of(
             InputFile::listOpened(),
             [&](StringRef input) { return fs::equivalent(input, path); }) &&
         findAuthorship(path) != Authorship::Report;
}

OutputFiles::~OutputFiles() {
  for (auto &[path, file] : pending)
    llvm::consumeError(file.discard());
}

Error OutputFiles::checkReplacing(StringRef path) const {
  fs::file_status status;
  if (path == "-" || fs::status(path, status, /*follow=*/false))
    return Error::success();
  // Renaming over a folder would fail too late, and over a device do harm.
  if (fs::exists(path) && !fs::is_regular_file(path))
    return cannotWrite(path, "it is not a regular file");
  if (isInput(path) || llvm::any_of(inputs, [&](StringRef input) {
        return fs::equivalent(input, path);
      }))
    return fail("{0}: the output would overwrite this input\nnote: -o names "
                "another place",
                path);
  bool isLink = fs::is_symlink_file(status);
  if (force || (!isLink && (status.getSize() == 0 || adopted.contains(path) ||
                            findAuthorship(path) != Authorship::Foreign)))
    return Error::success();
  return fail("{0}: {1}, and it would be lost\nnote: -o names another place, "
              "and --force replaces it",
              path,
              isLink ? "this is a link" : "qfuse did not write this file");
}

/// Whoever could not read the old file must not read the new one.
static void inheritAccess(StringRef path, int file) {
  fs::file_status old;
  if (fs::status(path, old))
    return;
  bool hasGroup = ::fchown(file, uid_t(-1), old.getGroup()) == 0;
  (void)fs::setPermissions(file, old.permissions() &
                                     (hasGroup ? fs::all_all : fs::owner_all));
}

Error OutputFiles::write(StringRef path,
                         function_ref<Error(llvm::raw_fd_ostream &)> body) {
  if (path == "-")
    return body(llvm::outs());
  QFUSE_TRY(checkReplacing(path));
  if (llvm::is_contained(llvm::make_first_range(pending), path))
    return cannotWrite(path, "two outputs have this name");
  if (std::error_code code = fs::create_directories(getFolder(path)))
    return cannotWrite(path, code.message());
  Expected<fs::TempFile> file =
      fs::TempFile::create(getFolder(path) + "/.qfuse-%%%%%%%%.partial",
                           fs::exists(path) ? fs::owner_read | fs::owner_write
                                            : fs::all_read | fs::all_write);
  if (!file)
    return cannotWrite(path, toString(file.takeError()));
  int handle = pending.emplace_back(path.str(), std::move(*file)).second.FD;
  inheritAccess(path, handle);

  llvm::raw_fd_ostream stream(handle, /*shouldClose=*/false);
  Error error = body(stream);
  stream.flush();
  std::error_code code = stream.error();
  stream.clear_error();
  // Else a power cut could leave the new name on a file of zeros.
  if (!error && !code && ::fsync(handle) != 0 && errno != EINVAL)
    code = llvm::errnoAsErrorCode();
  if (!code)
    return error;
  llvm::consumeError(std::move(error));
  return cannotWrite(path, code.message());
}

Error OutputFiles::write(StringRef path, StringRef contents) {
  return write(path, [&](llvm::raw_fd_ostream &out) {
    out << contents;
    return Error::success();
  });
}

Error OutputFiles::writeMarked(StringRef path, Comment comment,
                               StringRef text) {
  return write(path, [&](llvm::raw_fd_ostream &out) {
    if (path != "-")
      out << comment.start << kGeneratedMark << comment.end << "\n";
    out << text;
    return Error::success();
  });
}

Error OutputFiles::remove(StringRef path) {
  QFUSE_TRY(checkReplacing(path));
  removed.push_back(path.str());
  return Error::success();
}

Error OutputFiles::commit() {
  if (pending.empty())
    return Error::success();
  // Two commands that write the same files take turns, and the last one wins
  // whole. A file system with no locks leaves that to the weights' fingerprint.
  StringRef last = pending.back().first;
  int folder = ::open(getFolder(last).c_str(), O_RDONLY);
  llvm::scope_exit unlock([&] { ::close(folder); });
  if (pending.size() > 1 && ::flock(folder, LOCK_EX | LOCK_NB) != 0 &&
      errno == EWOULDBLOCK) {
    Log(llvm::errs()).note(last + ": waiting for the lock on its folder");
    ::flock(folder, LOCK_EX);
  }
  // More may have been read meanwhile, or have appeared.
  for (StringRef path : llvm::make_first_range(pending))
    QFUSE_TRY(checkReplacing(path));
  for (StringRef path : removed)
    QFUSE_TRY(checkReplacing(path));

  while (!pending.empty()) {
    auto [path, file] = std::move(pending.front());
    pending.pop_front();
    if (Error error = file.keep(path))
      return cannotWrite(path, toString(std::move(error)));
  }
  for (const std::string &path : std::exchange(removed, {}))
    if (std::error_code code = fs::remove(path))
      return fail("{0}: cannot remove: {1}", path, code.message());
  ::fsync(folder);
  return Error::success();
}
