//===- ContextFile.cpp - Saving and loading a context ---------------------===//
//
// docs/contexts.md describes the format. Loading views the mapped file as a
// `Sequence`, and copies that as it would another context.
//
//===----------------------------------------------------------------------===//

#include "qfuse/ABI/Checksum.h"
#include "qfuse/Runtime/Context.h"

namespace qfuse::runtime {

static constexpr char kMagic[8] = {'q', 'f', 'u', 's', 'e', 'c', '\r', '\n'};
static constexpr uint64_t kVersion = 1;
static constexpr int64_t kSectionBytes = 64;

namespace {
struct FileHeader {
  char magic[8];
  uint64_t version;
  /// The object's fingerprint, and the hash of its weights' checksums.
  uint64_t model[3];
  /// These differ with --cache-type.
  int64_t tokenBytes, stateBytes;
  int64_t length, floor, markCount, adapter, turning;
};

/// Writes through a buffer of one piece of the checksum.
class Writer {
public:
  Writer(File file, uint8_t *buffer) : file(file), buffer(buffer) {}

  void putSection(const void *data, int64_t size);
  /// Closes the file. Returns null, or the first thing that went wrong.
  const char *finish();

private:
  void flush();

  File file;
  uint8_t *buffer;
  int64_t filled = 0, pieces = 0;
  uint64_t checksum = 0;
  const char *problem = nullptr;
};
} // namespace

static FileHeader describe(const Context &context) {
  const uint64_t *fingerprint = qfuse_tables.header.fingerprint;
  FileHeader header = {{},
                       kVersion,
                       {fingerprint[0], fingerprint[1],
                        context.cache->model->weights.identify()},
                       countTokenBytes(),
                       getLanguage().stateBytes,
                       context.length,
                       context.floor,
                       context.markCount,
                       context.adapter,
                       context.turning};
  __builtin_memcpy(header.magic, kMagic, sizeof(kMagic));
  return header;
}

static bool hasMagic(Pages file) {
  return file.size >= sizeof(kMagic) &&
         __builtin_memcmp(file.data, kMagic, sizeof(kMagic)) == 0;
}

static int64_t padSection(int64_t size) {
  return size + (-size & (kSectionBytes - 1));
}

//===----------------------------------------------------------------------===//
// Saving
//===----------------------------------------------------------------------===//

void Writer::flush() {
  checksum += sumPieces(buffer, filled, pieces++);
  problem = problem ? problem : writeFile(file, buffer, int32_t(filled));
  filled = 0;
}

void Writer::putSection(const void *data, int64_t size) {
  for (int64_t done = 0; done < size && !problem;) {
    int64_t room = kChecksumPieceBytes - filled,
            count = size - done < room ? size - done : room;
    __builtin_memcpy(buffer + filled, static_cast<const uint8_t *>(data) + done,
                     count);
    __builtin_memset(buffer + filled + count, 0, padSection(count) - count);
    done += count;
    filled += padSection(count);
    if (filled == kChecksumPieceBytes)
      flush();
  }
}

const char *Writer::finish() {
  flush();
  if (!problem)
    problem = writeFile(file, reinterpret_cast<uint8_t *>(&checksum),
                        sizeof(checksum));
  const char *last = closeFile(file);
  return problem ? problem : last;
}

/// `copy` has room for a state or the largest page, and `blank` for that page.
static qfuse_status writeSections(Writer &writer, const Context &context,
                                  uint8_t *copy, uint8_t *blank) {
  const LanguageTables &tables = getLanguage();
  qfuse_status status = QFUSE_OK;
  auto fetch = [&](const uint8_t *content, int64_t size) {
    if (status == QFUSE_OK)
      status = copyContent(*context.cache->model->backend, copy, content, size);
    return copy;
  };
  auto putState = [&](const State *state) {
    if (state)
      writer.putSection(fetch(state->floats.data, tables.stateBytes),
                        tables.stateBytes);
  };
  FileHeader header = describe(context);
  writer.putSection(&header, sizeof(header));
  writer.putSection(context.following, 4 * context.length);
  writer.putSection(context.visible, context.length);
  if (tables.longFrom != 0)
    writer.putSection(context.tokens, 4 * context.length);
  putState(context.state);
  for (int64_t index = 0; index < context.markCount; ++index) {
    const Sequence::Mark &mark = context.marks[index];
    writer.putSection(&mark.length, sizeof(mark.length));
    putState(mark.state);
  }
  for (int64_t page = 0; page < countPages(context.length); ++page) {
    for (int64_t group = 0; group < tables.groupCount; ++group) {
      if (!context.needs(page, group))
        continue;
      // The rest of a last page may hold another sequence's tokens.
      int64_t bytes = tables.groups[group].pageBytes();
      __builtin_memset(blank, 0, bytes);
      copyTokens(tables.groups[group], blank,
                 fetch(context.getPage(page, group), bytes),
                 context.length - page * kPageTokens);
      writer.putSection(blank, bytes);
    }
  }
  return status;
}

static bool mayReplace(const char *path) {
  if (isVacant(path))
    return true;
  Pages file;
  bool isOurs = !mapFile(path, file) && hasMagic(file);
  releasePages(file);
  return isOurs;
}

qfuse_status saveContext(const qfuse_context *handle, const char *path) {
  const auto &context = *static_cast<const Context *>(handle);
  if (!mayReplace(path))
    return fail(QFUSE_CANNOT_WRITE, path,
                ": it is no context file, so it is not replaced");
  // A stack address tells this thread's temporary file from another thread's.
  Number process(getProcessId()), address(reinterpret_cast<intptr_t>(&process));
  const char *parts[] = {path, ".", process.text(), "-", address.text()};
  int64_t pageBytes = countTokenBytes() * kPageTokens;
  int64_t copyBytes = pageBytes + getLanguage().stateBytes;
  Pages memory = allocatePages(kChecksumPieceBytes + copyBytes + pageBytes +
                               __builtin_strlen(path) + 2 * sizeof(Number));
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  uint8_t *copy = memory.data + kChecksumPieceBytes, *blank = copy + copyBytes;
  char *temporary = reinterpret_cast<char *>(blank + pageBytes);
  for (char *end = temporary; const char *part : parts)
    while (*part)
      *end++ = *part++;

  File file = 0;
  qfuse_status status = QFUSE_OK;
  const char *problem = createFile(temporary, file);
  if (!problem) {
    Writer writer(file, memory.data);
    status = writeSections(writer, context, copy, blank);
    problem = writer.finish();
    if (!problem && status == QFUSE_OK)
      problem = renameFile(temporary, path);
    if (problem || status != QFUSE_OK)
      removeFile(temporary);
  }
  releasePages(memory);
  return problem ? fail(QFUSE_CANNOT_WRITE, path, ": ", problem) : status;
}

//===----------------------------------------------------------------------===//
// Loading
//===----------------------------------------------------------------------===//

static const char *findProblem(Pages file, const FileHeader &own) {
  if (!hasMagic(file))
    return "not a context file";
  auto size = int64_t(file.size - sizeof(uint64_t));
  if (size < int64_t(sizeof(FileHeader)))
    return "truncated";
  const auto &header = *reinterpret_cast<FileHeader *>(file.data);
  if (header.version != kVersion)
    return "a context file of another format version";
  if (size % kSectionBytes != 0 ||
      sumPieces(file.data, size) !=
          *reinterpret_cast<uint64_t *>(file.data + size) ||
      header.floor < 0 || header.floor > header.length ||
      header.length > kMaxTokens || uint64_t(header.markCount) > kMaxMarks ||
      uint64_t(header.turning) >
          (getLanguage().longFrom != 0 ? Sequence::kLost : 0))
    return "damaged or truncated";
  if (__builtin_memcmp(header.model, own.model, sizeof(own.model)) != 0)
    return "saved with another model, other weights or another kind of "
           "--target";
  if (header.tokenBytes != own.tokenBytes ||
      header.stateBytes != own.stateBytes)
    return "saved with another --cache-type";
  return nullptr;
}

/// Points `sequence`, which has its lengths and empty arrays, into the file.
/// Returns whether the sections end where the file does.
static bool readSections(Pages file, Sequence &sequence, State *states) {
  const LanguageTables &tables = getLanguage();
  int64_t at = padSection(sizeof(FileHeader)),
          end = int64_t(file.size - sizeof(uint64_t));
  auto take = [&](int64_t size) {
    at += padSection(size);
    return size == 0 ? nullptr
                     : file.data + (at <= end ? at - padSection(size) : 0);
  };
  auto takeState = [&]() -> State * {
    if (tables.stateBytes == 0)
      return nullptr;
    states->floats.data = take(tables.stateBytes);
    return states++;
  };
  sequence.following = reinterpret_cast<int32_t *>(take(4 * sequence.length));
  sequence.visible = take(sequence.length);
  if (tables.longFrom != 0)
    sequence.tokens = reinterpret_cast<int32_t *>(take(4 * sequence.length));
  sequence.state = takeState();
  for (int64_t index = 0; index < sequence.markCount; ++index) {
    int64_t length = *reinterpret_cast<int64_t *>(take(sizeof(int64_t)));
    if (length < 1)
      return false;
    sequence.marks[index] = {length,
                             length <= sequence.length ? takeState() : nullptr};
  }
  for (int64_t page = 0; page < countPages(sequence.length); ++page)
    for (int64_t group = 0; group < tables.groupCount; ++group)
      if (sequence.needs(page, group))
        sequence.getPage(page, group) = take(tables.groups[group].pageBytes());
  return at == end;
}

static qfuse_status loadFrom(Pages file, Context &context, const char *path) {
  if (const char *problem = findProblem(file, describe(context)))
    return fail(QFUSE_BAD_CONTEXT_FILE, path, ": ", problem);
  const auto &header = *reinterpret_cast<FileHeader *>(file.data);
  if (qfuse_status status = checkSameAdapter(QFUSE_BAD_CONTEXT_FILE, path,
                                             context.adapter, header.adapter))
    return status;
  Pages arrays = allocatePages(
      (kMaxMarks + 1) * sizeof(State) + kMaxMarks * sizeof(Sequence::Mark) +
      countPages(header.length) * getLanguage().groupCount * sizeof(uint8_t *));
  if (!arrays.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  Sequence sequence = {header.length, header.floor};
  auto *states = reinterpret_cast<State *>(arrays.data);
  sequence.marks = reinterpret_cast<Sequence::Mark *>(states + kMaxMarks + 1);
  sequence.markCount = header.markCount;
  sequence.turning = Sequence::Turning(header.turning);
  sequence.pages = reinterpret_cast<uint8_t **>(sequence.marks + kMaxMarks);
  qfuse_status status =
      readSections(file, sequence, states)
          ? context.assign(sequence, /*shares=*/false)
          : fail(QFUSE_BAD_CONTEXT_FILE, path, ": damaged or truncated");
  releasePages(arrays);
  return status;
}

qfuse_status loadContext(qfuse_context *context, const char *path) {
  Pages file;
  if (const char *problem = mapFile(path, file))
    return fail(QFUSE_CANNOT_READ, path, ": ", problem);
  qfuse_status status = loadFrom(file, *static_cast<Context *>(context), path);
  releasePages(file);
  return status;
}

} // namespace qfuse::runtime
