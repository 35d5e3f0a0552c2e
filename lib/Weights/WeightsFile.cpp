//===- WeightsFile.cpp - Writing and reading a .qfw -----------------------===//

#include "qfuse/Weights/WeightsFile.h"

#include "qfuse/ABI/Checksum.h"
#include "qfuse/ABI/TextTables.h"
#include "qfuse/Checkpoint/Foreign.h"
#include "qfuse/Formats/Codec.h"
#include "qfuse/Support/Text.h"
#include "qfuse/Weights/Packer.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"

using namespace qfuse;
using runtime::WeightsHeader;

/// A GPU subtracts zero points in 16-bit floats, which is exact only for
/// integers near the codes.
static bool hasDistantZero(const WeightLayout &layout, const Rows &rows) {
  auto isDistant = [&](float zero) {
    return zero !=
           std::clamp(std::floor(zero), 0.0F, float(1 << layout.scheme.bits));
  };
  return layout.fragments && layout.scheme.offset == OffsetKind::Zero &&
         llvm::any_of(rows.offsets, isDistant);
}

Error qfuse::packMember(const RowSource &source, const Layer &layer,
                        size_t member,
                        function_ref<void(ArrayRef<uint8_t>)> write) {
  Packer packer(layer.layout);
  std::vector<uint8_t> strips;
  return forEachBatch(source, layer, member, [&](const Rows &rows) -> Error {
    if (layer.layout.hasBias && rows.bias.empty())
      return fail("'{0}' has no stored bias", layer.names[member]);
    if (hasDistantZero(layer.layout, rows))
      return fail("'{0}' has a zero point that is no integer from 0 to {1}, "
                  "which only a CPU can take",
                  layer.names[member], 1 << layer.scheme().bits);
    if (strips.empty())
      write(packer.packPrelude(rows));
    strips.resize(layer.layout.stripsBytes(rows.count));
    packer.packStrips(rows, strips.data());
    write(strips);
    return Error::success();
  });
}

namespace {
/// The checksum of a region that comes in runs of any length.
class Checksum {
public:
  void add(ArrayRef<uint8_t> bytes) {
    llvm::append_range(rest, bytes);
    int64_t whole = std::ssize(rest) / runtime::kChecksumPieceBytes,
            size = whole * runtime::kChecksumPieceBytes;
    sum += runtime::sumPieces(rest.data(), size, pieces);
    pieces += whole;
    rest.erase(rest.begin(), rest.begin() + size);
  }
  uint64_t get() const {
    return sum + runtime::sumPieces(rest.data(), std::ssize(rest), pieces);
  }

private:
  std::vector<uint8_t> rest;
  int64_t pieces = 0;
  uint64_t sum = 0;
};
} // namespace

uint64_t qfuse::sumRepeatedStrips(const Layer &layer,
                                  ArrayRef<uint8_t> packed) {
  Checksum checksum;
  checksum.add(packed.take_front(layer.layout.preludeBytes()));
  ArrayRef<uint8_t> strips = packed.drop_front(layer.layout.preludeBytes());
  for (int64_t left = layer.layout.stripsBytes(layer.n); left > 0;
       left -= std::ssize(strips))
    checksum.add(strips.take_front(left));
  return checksum.get();
}

static Error packArrays(ArrayRef<Array> arrays, const ArraySource &source,
                        function_ref<void(ArrayRef<uint8_t>)> write) {
  for (const Array &array : arrays) {
    if (!source)
      return fail("nothing gives the values of '{0}'", array.name);
    QFUSE_ASSIGN(std::vector<float> values, source(array));
    values.resize(arrayBytes(array.size) / 4);
    write(encodeAll(FloatKind::F32, values));
  }
  return Error::success();
}

Error qfuse::writeWeights(const WeightsDirectory &directory,
                          const RowSource &source, const ArraySource &arrays,
                          StringRef text, llvm::raw_fd_ostream &out) {
  Progress progress("packing weights", int64_t(directory.header.fileBytes));
  out.seek(directory.header.dataOffset);
  std::vector<uint64_t> checksums;
  for (const Region &region : directory.getRegions()) {
    if (out.has_error())
      break;
    Checksum checksum;
    auto write = [&](ArrayRef<uint8_t> bytes) {
      out << llvm::toStringRef(bytes);
      checksum.add(bytes);
      progress.advance(std::ssize(bytes));
    };
    auto [layer, member] = region.member;
    QFUSE_TRY(layer ? packMember(source, *layer, member, write)
                    : packArrays(directory.arrays, arrays, write));
    checksums.push_back(checksum.get());
  }
  if (!text.empty()) {
    text::TablesHeader header = {
        .bytes = text.size(),
        .checksum = runtime::sumPieces(text.bytes_begin(), std::ssize(text))};
    llvm::copy(text::kTablesMagic, header.magic);
    out << StringRef(reinterpret_cast<const char *>(&header), sizeof(header))
        << text;
  }
  out.seek(0);
  out << directory.getPreamble(std::move(checksums));
  return Error::success();
}

static Expected<WeightsHeader> readHeader(const InputFile &file) {
  WeightsHeader header = {};
  QFUSE_TRY(
      file.read(0, {reinterpret_cast<uint8_t *>(&header), sizeof(header)}));
  if (std::memcmp(header.magic, runtime::kWeightsMagic, sizeof(header.magic)) !=
      0)
    return fail("{0}: not a qfuse weights file", file.path);
  return header;
}

bool WeightsFile::recognises(StringRef path) {
  if (path.ends_with(".qfw"))
    return true;
  auto file = llvm::expectedToOptional(InputFile::open(path));
  return file && !errorToBool(readHeader(**file).takeError());
}

Expected<WeightsFile> WeightsFile::open(StringRef path) {
  QFUSE_ASSIGN(std::shared_ptr<InputFile> file, InputFile::open(path));
  QFUSE_TRY(refuseForeignFile(*file));
  QFUSE_ASSIGN(WeightsHeader header, readHeader(*file));
  if (header.version > runtime::kWeightsVersion)
    return fail("{0}: format version {1} needs a later qfuse", path,
                header.version);
  if (header.directoryBytes > kMaxJsonBytes ||
      header.checksumCount > kMaxLayers + 1)
    return fail("{0}: the header is damaged", path);
  QFUSE_ASSIGN(std::string text, file->readString(locateDirectory(header),
                                                  header.directoryBytes));
  QFUSE_ASSIGN(WeightsDirectory directory, WeightsDirectory::parse(text, path));
  if (std::memcmp(&header, &directory.header, sizeof(header)) != 0)
    return fail("{0}: the header or the directory is damaged", path);
  if (file->size < header.fileBytes)
    return fail("{0}: truncated: it has {1} of its {2} bytes", path, file->size,
                header.fileBytes);
  return WeightsFile{std::move(directory), std::move(file)};
}

Error WeightsFile::check() const {
  constexpr int64_t kBatchBytes = 4 << 20;
  const WeightsHeader &header = directory.header;
  if (header.version == kUncheckedVersion)
    return fail("{0}: format version 1 has no checksums\nnote: 'qfuse pack {0} "
                "--for NAME.o -o NEW.qfw' converts it",
                file->path);
  QFUSE_ASSIGN(std::string stored,
               file->readString(0, locateDirectory(header)));
  Progress progress("checking weights", int64_t(header.fileBytes));
  std::vector<std::string> damaged;
  std::vector<uint8_t> bytes;
  const char *expected = stored.data() + sizeof(header);
  for (const Region &region : directory.getRegions()) {
    Checksum checksum;
    for (int64_t done = 0; done < region.bytes; done += kBatchBytes) {
      bytes.resize(std::min(kBatchBytes, region.bytes - done));
      QFUSE_TRY(file->read(header.dataOffset + region.offset + done, bytes));
      checksum.add(bytes);
      progress.advance(std::ssize(bytes));
    }
    if (checksum.get() !=
        llvm::support::endian::readNext<uint64_t, llvm::endianness::little>(
            expected))
      damaged.push_back(region.member.layer ? "'" + region.member.name() + "'"
                                            : "the norms and other arrays");
  }
  if (damaged.empty())
    return readText().takeError();
  return fail(
      "{0}: damaged: {1}\nnote: copy the file again, or pack its checkpoint",
      file->path, llvm::join(damaged, ", "));
}

Expected<std::string> WeightsFile::readText() const {
  uint64_t start = directory.header.fileBytes, rest = file->size - start;
  if (rest == 0)
    return "";
  text::TablesHeader header = {};
  if (rest >= sizeof(header))
    QFUSE_TRY(file->read(
        start, {reinterpret_cast<uint8_t *>(&header), sizeof(header)}));
  if (rest < sizeof(header) || rest - sizeof(header) < header.bytes)
    return fail("{0}: truncated: it ends within its tokenizer", file->path);
  QFUSE_ASSIGN(std::string tables,
               file->readString(start + sizeof(header),
                                std::min(header.bytes, text::kMaxTablesBytes)));
  if (!llvm::equal(header.magic, text::kTablesMagic) ||
      header.bytes % 32 != 0 ||
      runtime::sumPieces(StringRef(tables).bytes_begin(), std::ssize(tables)) !=
          header.checksum)
    return fail("{0}: damaged: the tokenizer or the chat template\nnote: copy "
                "the file again, or "
                "pack its checkpoint",
                file->path);
  return tables;
}

ArraySource WeightsFile::getArrays() const {
  return [file = file, arrays = directory.arrays,
          data = directory.header.dataOffset](
             const Array &wanted) -> Expected<std::vector<float>> {
    auto found = std::ranges::find(arrays, wanted.name, &Array::name);
    if (found == arrays.end() || found->size != wanted.size)
      return fail("{0}: it has no '{1}' of {2} values", file->path, wanted.name,
                  wanted.size);
    std::vector<uint8_t> bytes(4 * wanted.size);
    QFUSE_TRY(file->read(data + found->offset, bytes));
    std::vector<float> values(wanted.size);
    decodeFloats(FloatKind::F32, bytes.data(), values);
    return values;
  };
}

static bool isPermutation(std::vector<int32_t> order) {
  llvm::sort(order);
  return llvm::equal(order, llvm::seq(int32_t(order.size())));
}

RowSource WeightsFile::getRows() const {
  return [file = file, data = directory.header.dataOffset](
             const Layer &layer, size_t member, int64_t first,
             int64_t count) -> Expected<Rows> {
    const WeightLayout &layout = layer.layout;
    uint64_t start = data + layer.offset + member * layer.packedBytes();
    std::vector<uint8_t> prelude(layout.preludeBytes()),
        strips(layout.stripsBytes(count));
    QFUSE_TRY(file->read(start, prelude));
    QFUSE_TRY(file->read(start + layout.bytes(first), strips));
    Rows rows = Packer(layout).unpack(prelude.data(), strips.data(), count);
    if (!isPermutation(rows.order))
      return fail("{0}: the input order of '{1}' is damaged", file->path,
                  layer.names[member]);
    return rows;
  };
}
