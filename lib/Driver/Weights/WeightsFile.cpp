//===- WeightsFile.cpp - The .qfw format ----------------------------------===//

#include "qfuse/Driver/Weights/WeightsFile.h"

#include "qfuse/Checkpoint/Foreign.h"
#include "qfuse/Checkpoint/Keys.h"
#include "qfuse/Driver/Weights/Packer.h"
#include "qfuse/Formats/Codec.h"
#include "qfuse/Support/Text.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SHA256.h"

using namespace qfuse;
using runtime::WeightsHeader;

static_assert(llvm::endianness::native == llvm::endianness::little,
              "the header is copied as it lies in memory");

static constexpr int64_t kPageBytes = 4096;

static Json describe(const Layer &layer) {
  const WeightLayout &layout = layer.layout;
  Json entry = {
      {"name", layer.names.str()},
      {"n", layer.n},
      {"k", layout.k},
      {"bits", layout.scheme.bits},
      {"group", layout.scheme.group},
      {"offset", stringifyOffsetKind(layout.scheme.offset).str()},
      {"floats", nameOf(layout.scheme.floats).str()},
      {"planes", std::vector(layout.planes.begin(), layout.planes.end())},
      {"block", layout.block},
      {"strip", layout.strip},
      {"bias", layout.hasBias},
      {"fragments", layout.fragments}};
  if (!layout.scheme.table.isInteger())
    entry["table"] = layout.scheme.table.name();
  if (const Sides &sides = layout.scheme.sides; sides != Sides())
    entry["sides"] = {{"factor", sides.factor},
                      {"order", sides.order},
                      {"gains", sides.gains},
                      {"rotation", sides.rotation},
                      {"rank", sides.rank}};
  return entry;
}

static Sides readSides(Keys keys) {
  return {keys.boolean("factor", false), keys.boolean("order", false),
          keys.boolean("gains", false),
          keys.integer("rotation", 0, kMaxRotation, 0),
          keys.integer("rank", 0, kMaxRank, 0)};
}

static Layer readLayer(Keys keys) {
  Layer layer;
  std::optional<NameTemplate> names = NameTemplate::parse(keys.string("name"));
  layer.names = names.value_or(NameTemplate());
  layer.n = keys.dimension("n");
  std::string offset = keys.refuseOtherThan("offset", {"none", "zero", "bias"});
  std::string floats = keys.refuseOtherThan("floats", {"f16", "bf16", "f32"});
  std::optional<Table> table = Table::parse(keys.string("table", "int"));
  if (!table)
    keys.reject("table", "is not one that this qfuse knows");
  layer.layout = {{keys.integer("bits", 0, kMaxBits),
                   keys.integer("group", kPerChannel, kMaxDimension),
                   symbolizeOffsetKind(offset).value_or(OffsetKind::None),
                   parseFloatKind(floats).value_or(FloatKind::F32),
                   table.value_or(Table()), readSides(keys.object("sides"))},
                  keys.dimension("k"),
                  llvm::to_vector<3>(keys.integers("planes", 1, kMaxBits)),
                  keys.dimension("block"),
                  keys.dimension("strip"),
                  keys.boolean("bias"),
                  keys.boolean("fragments")};
  if (!names)
    keys.reject("name", "is not a valid name");
  if (std::optional<std::string> problem = layer.layout.findProblem())
    keys.reject("name", "has a bad layout: " + *problem);
  return layer;
}

/// Layers follow each other in the directory's order, so their offsets and the
/// header follow from its text.
static WeightsDirectory finish(std::vector<Layer> layers,
                               std::vector<Array> arrays, std::string text) {
  uint64_t end = 0;
  for (Layer &layer : layers) {
    layer.offset = int64_t(end);
    end = llvm::SaturatingMultiplyAdd<uint64_t>(layer.names.size(),
                                                layer.packedBytes(), end);
  }
  for (Array &array : arrays) {
    array.offset = int64_t(end);
    end = llvm::SaturatingAdd<uint64_t>(end, arrayBytes(array.size));
  }
  WeightsHeader header = {};
  std::memcpy(header.magic, runtime::kWeightsMagic, sizeof(header.magic));
  header.version = runtime::kWeightsVersion;
  std::memcpy(header.fingerprint,
              llvm::SHA256::hash(llvm::arrayRefFromStringRef(text)).data(),
              sizeof(header.fingerprint));
  header.directoryBytes = text.size();
  header.dataOffset = llvm::alignTo(sizeof(header) + text.size(), kPageBytes);
  header.fileBytes = llvm::SaturatingAdd(header.dataOffset, end);
  return {std::move(layers), std::move(arrays), std::move(text), header};
}

WeightsDirectory WeightsDirectory::place(std::vector<Layer> layers,
                                         std::vector<Array> arrays) {
  Json root = {{"version", runtime::kWeightsVersion},
               {"layers", Json::array()}};
  for (const Layer &layer : layers)
    root["layers"].push_back(describe(layer));
  for (const Array &array : arrays)
    root["arrays"].push_back({{"name", array.name}, {"size", array.size}});
  return finish(std::move(layers), std::move(arrays),
                root.dump(-1, ' ', false, Json::error_handler_t::replace));
}

Expected<WeightsDirectory> WeightsDirectory::parse(StringRef text,
                                                   StringRef origin) {
  QFUSE_ASSIGN(Json root, parseJson(text, origin + ": directory"));
  KeyLedger ledger(origin.str());
  Keys keys(ledger, root);
  keys.oneOf("version", {runtime::kWeightsVersion});
  std::vector<Layer> layers;
  size_t members = 0;
  for (const Keys &layer : keys.objects("layers")) {
    layers.push_back(readLayer(layer));
    members += layers.back().names.size();
    if (members > kMaxLayers)
      return fail("{0}: over {1:N} layers", origin, kMaxLayers);
  }
  std::vector<Array> arrays;
  for (Keys array : keys.objects("arrays"))
    arrays.push_back({array.string("name"), array.dimension("size")});
  QFUSE_TRY(ledger.takeError());
  return finish(std::move(layers), std::move(arrays), text.str());
}

std::string WeightsDirectory::getPreamble() const {
  std::string bytes(reinterpret_cast<const char *>(&header), sizeof(header));
  bytes += text;
  bytes.resize(header.dataOffset);
  return bytes;
}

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

Error qfuse::writeWeights(const WeightsDirectory &directory,
                          const RowSource &source, const ArraySource &arrays,
                          llvm::raw_fd_ostream &out) {
  Progress progress("packing weights", int64_t(directory.header.fileBytes));
  out << directory.getPreamble();
  for (const Layer &layer : directory.layers)
    for (size_t member = 0; member < layer.names.size() && !out.has_error();
         ++member)
      QFUSE_TRY(
          packMember(source, layer, member, [&](ArrayRef<uint8_t> strips) {
            out << llvm::toStringRef(strips);
            progress.advance(int64_t(strips.size()));
          }));
  for (const Array &array : directory.arrays) {
    if (!arrays)
      return fail("nothing gives the values of '{0}'", array.name);
    QFUSE_ASSIGN(std::vector<float> values, arrays(array));
    values.resize(arrayBytes(array.size) / 4);
    out << llvm::toStringRef(encodeAll(FloatKind::F32, values));
  }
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
  if (header.version != runtime::kWeightsVersion)
    return fail("{0}: format version {1} needs a later qfuse", path,
                header.version);
  if (header.directoryBytes > kMaxJsonBytes)
    return fail("{0}: the header is damaged", path);
  QFUSE_ASSIGN(std::string text,
               file->readString(sizeof(header), header.directoryBytes));
  QFUSE_ASSIGN(WeightsDirectory directory, WeightsDirectory::parse(text, path));
  if (std::memcmp(&header, &directory.header, sizeof(header)) != 0)
    return fail("{0}: the header or the directory is damaged", path);
  if (file->size < header.fileBytes)
    return fail("{0}: truncated: it has {1} of its {2} bytes", path, file->size,
                header.fileBytes);
  return WeightsFile{std::move(directory), std::move(file)};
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
