//===- Store.cpp - What calibration keeps between runs --------------------===//

#include "qfuse/Calibration/Store.h"

#include "qfuse/Formats/Codec.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/xxhash.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

using namespace qfuse;
namespace fs = llvm::sys::fs;

/// The Python package knows the folder by this file, whose first line
/// is the record.
static constexpr StringLiteral kRecordName = "/calibration";

static std::string spellHash(uint64_t hash) {
  return llvm::utohexstr(hash, /*LowerCase=*/true, /*Width=*/16);
}

/// As the Python package chooses it.
static std::string findCache() {
  if (const char *named = std::getenv("QFUSE_CACHE"); named && *named)
    return named;
  if (const char *named = std::getenv("XDG_CACHE_HOME"); named && *named)
    return named + std::string("/qfuse");
  llvm::SmallString<128> home;
  llvm::sys::path::home_directory(home);
  return (home + "/.cache/qfuse").str();
}

/// A process that opened one of these again would wait for its own lock.
static llvm::StringSet<> &getOpenFolders() {
  static llvm::StringSet<> folders;
  return folders;
}

static Error cannotKeep(StringRef path, StringRef why) {
  return fail("{0}: cannot keep the calibration: {1}\nnote: QFUSE_CACHE names "
              "another place",
              path, why);
}

static Error writeChecked(const std::string &path, StringRef contents) {
  std::string partial = (llvm::sys::path::parent_path(path) + "/partial").str();
  std::error_code code;
  llvm::raw_fd_ostream out(partial, code);
  if (!code) {
    out << contents << "\n" << spellHash(llvm::xxh3_64bits(contents));
    out.close();
    code = out.error();
    out.clear_error();
  }
  code = code ? code : fs::rename(partial, path);
  return code ? cannotKeep(path, code.message()) : Error::success();
}

/// Empty unless the file is whole. It is no input, so InputFile does not read
/// it.
static std::string readChecked(const std::string &path) {
  auto buffer = llvm::MemoryBuffer::getFile(path);
  auto [contents, hash] = (buffer ? (*buffer)->getBuffer() : "").rsplit('\n');
  return hash == spellHash(llvm::xxh3_64bits(contents)) ? contents.str() : "";
}

Expected<std::unique_ptr<Store>> Store::open(uint64_t key, StringRef source,
                                             Log &log) {
  std::string folder = findCache() + "/" + spellHash(key);
  if (!getOpenFolders().insert(folder).second)
    return fail("{0}: one command can calibrate a model only once\nnote: "
                "'qfuse quantize' writes either result as a checkpoint",
                source);
  // The model and its text may be private.
  if (std::error_code code = fs::create_directories(
          folder, /*IgnoreExisting=*/true, fs::owner_all))
    return cannotKeep(folder, code.message());
  int lock = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (lock < 0)
    return cannotKeep(folder, llvm::errnoAsErrorCode().message());
  auto store = std::make_unique<Store>(folder, lock);
  if (::flock(lock, LOCK_EX | LOCK_NB) != 0) {
    log.note("waiting for another process that uses " + folder);
    if (::flock(lock, LOCK_EX) != 0)
      return cannotKeep(folder, llvm::errnoAsErrorCode().message());
  }
  store->record = SortedJson::parse(readChecked(folder + kRecordName.str()),
                                    nullptr, /*allow_exceptions=*/false);
  if (!store->record.is_object())
    store->record = SortedJson::object();
  store->record["source"] = source;
  QFUSE_TRY(store->save()); // That also marks the folder as just used.
  return store;
}

Store::~Store() {
  getOpenFolders().erase(folder);
  ::close(lock);
}

Error Store::save() const {
  return writeChecked(
      folder + kRecordName.str(),
      record.dump(-1, ' ', false, SortedJson::error_handler_t::replace));
}

static std::string locateRows(StringRef folder, StringRef layer) {
  return (folder + "/" + spellHash(llvm::xxh3_64bits(layer)) + ".rows").str();
}

Error Store::saveRows(StringRef layer, StringRef tag, const Scheme &scheme,
                      const Rows &rows) const {
  std::string contents = (tag + "\n").str();
  contents += llvm::toStringRef(packBitStream(rows.codes, scheme.bits));
  for (ArrayRef<float> values : {ArrayRef(rows.scales), ArrayRef(rows.offsets)})
    contents += llvm::toStringRef(encodeAll(scheme.floats, values));
  return writeChecked(locateRows(folder, layer), contents);
}

bool Store::hasRows(StringRef layer, StringRef tag) const {
  return readChecked(locateRows(folder, layer)).starts_with((tag + "\n").str());
}

std::optional<Rows> Store::loadRows(StringRef layer, StringRef tag,
                                    const Scheme &scheme, int64_t n,
                                    int64_t k) const {
  std::string contents = readChecked(locateRows(folder, layer));
  int64_t codeBytes = ceilDiv(n * k * scheme.bits, 8),
          groups = n * scheme.groupCount(k);
  int64_t floatBytes = groups * bytesOf(scheme.floats);
  StringRef data = contents;
  if (!data.consume_front((tag + "\n").str()) ||
      std::ssize(data) != codeBytes + scheme.factorsPerGroup() * floatBytes)
    return std::nullopt;
  Rows rows{.count = n};
  rows.codes.resize(n * k);
  rows.scales.resize(groups);
  rows.offsets.resize(scheme.offset == OffsetKind::None ? 0 : groups);
  unpackBitStream({data.bytes_begin(), size_t(codeBytes)}, scheme.bits,
                  rows.codes);
  decodeFloats(scheme.floats, data.bytes_begin() + codeBytes, rows.scales);
  decodeFloats(scheme.floats, data.bytes_begin() + codeBytes + floatBytes,
               rows.offsets);
  return rows;
}
