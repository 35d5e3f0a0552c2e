//===- Weights.cpp - A weights file, checked as it is used ----------------===//

#include "qfuse/ABI/Checksum.h"
#include "qfuse/Runtime/Backend.h"
#include "qfuse/Runtime/Pool.h"

using namespace qfuse;
using namespace qfuse::runtime;

/// What is wrong with the file's header, or null.
static const char *findProblem(const uint8_t *file, size_t size) {
  const WeightsHeader &expected = qfuse_tables.header;
  WeightsHeader found = {};
  if (size >= sizeof(found))
    __builtin_memcpy(&found, file, sizeof(found));
  if (__builtin_memcmp(found.magic, expected.magic, sizeof(found.magic)) != 0)
    return "not a qfuse weights file";
  if (found.version != expected.version)
    return "written by another release; 'qfuse pack OLD.qfw --for NAME.o -o "
           "NEW.qfw' converts it";
  if (__builtin_memcmp(&found, &expected, sizeof(found)) != 0)
    return "these weights belong to another object; 'qfuse pack' makes this "
           "one's";
  return size < expected.fileBytes ? "truncated" : nullptr;
}

qfuse_status Weights::open(const char *origin, const uint8_t *file,
                           size_t size) {
  if (const char *problem = findProblem(file, size))
    return fail(QFUSE_BAD_WEIGHTS, origin, ": ", problem);
  const WeightsHeader &header = qfuse_tables.header;
  if (size_t rest = size - header.fileBytes; rest > 0) {
    __builtin_memcpy(&textHeader, file + header.fileBytes,
                     rest < sizeof(textHeader) ? rest : sizeof(textHeader));
    // Memory that a caller gave may go on with anything else.
    if (__builtin_memcmp(textHeader.magic, text::kTablesMagic,
                         sizeof(textHeader.magic)) != 0)
      textHeader = {};
    else if (rest < sizeof(textHeader) ||
             rest - sizeof(textHeader) < textHeader.bytes)
      return fail(QFUSE_BAD_WEIGHTS, origin, ": truncated");
  }
  checksums = file + sizeof(header);
  data = file + header.dataOffset;
  size_t nameBytes = __builtin_strlen(origin) + 1;
  memory = allocatePages(header.checksumCount + nameBytes);
  if (!memory.data || !index.build(qfuse_tables))
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  name = static_cast<char *>(
      __builtin_memcpy(memory.data + header.checksumCount, origin, nameBytes));
  return QFUSE_OK;
}

void Weights::close() {
  index.release();
  releasePages(memory);
}

qfuse_status Weights::findText(const uint8_t *&tables, int64_t &size) {
  const WeightsHeader &header = qfuse_tables.header;
  tables = data + (header.fileBytes - header.dataOffset) + sizeof(textHeader);
  size = int64_t(textHeader.bytes);
  if (__atomic_load_n(&isTextChecked, __ATOMIC_RELAXED))
    return QFUSE_OK;
  if (size % 32 != 0 || sumPieces(tables, size) != textHeader.checksum)
    return fail(
        QFUSE_BAD_WEIGHTS, name,
        ": the tokenizer or the chat template is damaged; copy the file "
        "again, or make it with 'qfuse pack'");
  __atomic_store_n(&isTextChecked, true, __ATOMIC_RELAXED);
  return QFUSE_OK;
}

uint64_t Weights::identify() const {
  uint64_t words[4] = {};
  for (uint64_t region = 0; region < qfuse_tables.header.checksumCount;
       ++region) {
    __builtin_memcpy(&words[1], checksums + sizeof(uint64_t) * region,
                     sizeof(uint64_t));
    words[0] = hashPiece(reinterpret_cast<uint8_t *>(words), sizeof(words), 0);
  }
  return words[0];
}

/// The arrays follow the layers, and the file's end follows them.
int64_t Weights::locateRegion(int64_t region) const {
  if (region < index.count)
    return index.layers[region].offset;
  const WeightsHeader &header = qfuse_tables.header;
  if (region > index.count)
    return int64_t(header.fileBytes - header.dataOffset);
  return region == 0 ? 0
                     : index.layers[region - 1].offset +
                           index.layers[region - 1].run->stride;
}

static uint64_t sumInParallel(const uint8_t *start, int64_t size, Pool &pool) {
  struct Job {
    const uint8_t *start;
    int64_t size;
    uint64_t sum;
  } job = {start, size, 0};
  auto addPieces = [](void *captures, int64_t begin, int64_t end, uint8_t *,
                      int64_t) {
    auto &[start, size, sum] = *static_cast<Job *>(captures);
    int64_t from = begin * kChecksumPieceBytes, to = end * kChecksumPieceBytes;
    __atomic_fetch_add(
        &sum, sumPieces(start + from, (to < size ? to : size) - from, begin),
        __ATOMIC_RELAXED);
  };
  int64_t noStretches = 0;
  pool.run(
      {addPieces, &job, (size - 1) / kChecksumPieceBytes + 1, &noStretches});
  return job.sum;
}

bool Weights::check(int64_t offset, Pool &pool) {
  int64_t region = 0;
  for (int64_t end = index.count + 1; end - region > 1;) {
    int64_t middle = (region + end) / 2;
    (locateRegion(middle) <= offset ? region : end) = middle;
  }
  if (memory.data[region])
    return true;
  int64_t start = locateRegion(region), size = locateRegion(region + 1) - start;
  uint64_t found = sumInParallel(data + start, size, pool);
  if (pool.cancellation.hasHappened)
    return false;
  // The sum has brought all of the pages in, and only those can be moved.
  if (mayMove)
    pool.place(data + start, size);
  memory.data[region] =
      __builtin_memcmp(&found, checksums + region * sizeof(found),
                       sizeof(found)) == 0;
  if (!memory.data[region])
    damaged = region;
  return memory.data[region];
}

qfuse_status Weights::takeDamage() {
  int64_t region = damaged;
  if (region < 0)
    return QFUSE_OK;
  damaged = -1;
  bool isLayer = region < index.count;
  return fail(QFUSE_BAD_WEIGHTS, name, isLayer ? ": the layer '" : ": ",
              isLayer ? index.layers[region].name : "a norm or another array",
              isLayer ? "'" : "",
              " is damaged; copy the file again, or make it with 'qfuse pack'");
}
