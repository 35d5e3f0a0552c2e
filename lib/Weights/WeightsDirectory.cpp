//===- WeightsDirectory.cpp - All of a .qfw but its weights ---------------===//

#include "qfuse/Weights/WeightsDirectory.h"

#include "qfuse/Support/Limits.h"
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
  if (const Levels &levels = layout.scheme.levels)
    entry["levels"] = {{"span", levels.span}, {"bits", levels.bits}};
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

static Levels readLevels(Keys keys) {
  return {keys.integer("span", 0, kMaxDimension, 0),
          keys.integer("bits", 0, kMaxBits, 0)};
}

static Layer readLayer(Keys keys) {
  Layer layer;
  std::optional<NameTemplate> names = NameTemplate::parse(keys.string("name"));
  layer.names = names.value_or(NameTemplate());
  layer.n = keys.dimension("n");
  std::string offset = keys.refuseOtherThan("offset", {"none", "zero", "bias"});
  std::string floats =
      keys.refuseOtherThan("floats", {"f16", "bf16", "f32", "e8m0", "e4m3"});
  FloatKind kind = parseFloatKind(floats).value_or(
      floats == "e8m0" ? FloatKind::E8M0 : FloatKind::E4M3);
  std::optional<Table> table = Table::parse(keys.string("table", "int"));
  if (!table)
    keys.reject("table", "is not one that this qfuse knows");
  layer.layout = {{keys.integer("bits", 0, kMaxBits),
                   keys.integer("group", kPerChannel, kMaxDimension),
                   symbolizeOffsetKind(offset).value_or(OffsetKind::None), kind,
                   table.value_or(Table()), readSides(keys.object("sides")),
                   readLevels(keys.object("levels"))},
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
static WeightsDirectory finish(WeightsDirectory directory, uint64_t version) {
  uint64_t end = 0, regions = 1;
  for (Layer &layer : directory.layers) {
    layer.offset = int64_t(end);
    end = llvm::SaturatingMultiplyAdd<uint64_t>(layer.names.size(),
                                                layer.packedBytes(), end);
    regions += layer.names.size();
  }
  for (Array &array : directory.arrays) {
    array.offset = int64_t(end);
    end = llvm::SaturatingAdd<uint64_t>(end, arrayBytes(array.size));
  }
  WeightsHeader &header = directory.header;
  StringRef text = directory.text;
  std::memcpy(header.magic, runtime::kWeightsMagic, sizeof(header.magic));
  header.version = version;
  std::memcpy(header.fingerprint,
              llvm::SHA256::hash(llvm::arrayRefFromStringRef(text)).data(),
              sizeof(header.fingerprint));
  header.checksumCount = version == kUncheckedVersion ? 0 : regions;
  header.directoryBytes = text.size();
  header.dataOffset =
      llvm::alignTo(locateDirectory(header) + text.size(), kPageBytes);
  header.fileBytes = llvm::SaturatingAdd(header.dataOffset, end);
  return directory;
}

WeightsDirectory WeightsDirectory::place(std::vector<Layer> layers,
                                         std::vector<Array> arrays,
                                         Computation computation) {
  Json root = {{"version", runtime::kWeightsVersion},
               {"computation", computation.toJson()},
               {"layers", Json::array()}};
  for (const Layer &layer : layers)
    root["layers"].push_back(describe(layer));
  for (const Array &array : arrays)
    root["arrays"].push_back({{"name", array.name}, {"size", array.size}});
  return finish({std::move(layers), std::move(arrays), std::move(computation),
                 root.dump(-1, ' ', false, Json::error_handler_t::replace)},
                runtime::kWeightsVersion);
}

Expected<WeightsDirectory> WeightsDirectory::parse(StringRef text,
                                                   StringRef origin) {
  QFUSE_ASSIGN(Json root, parseJson(text, origin + ": directory"));
  KeyLedger ledger(origin.str());
  Keys keys(ledger, root);
  int64_t version =
      keys.oneOf("version", {kUncheckedVersion, runtime::kWeightsVersion});
  Computation computation;
  if (version != kUncheckedVersion)
    computation = Computation::read(keys.object("computation"));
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
  return finish({std::move(layers), std::move(arrays), std::move(computation),
                 text.str()},
                version);
}

std::vector<Region> WeightsDirectory::getRegions() const {
  std::vector<Region> regions;
  int64_t end = 0;
  for (const Layer &layer : layers)
    for (size_t member = 0; member < layer.names.size(); ++member) {
      regions.push_back({{&layer, member}, end, layer.packedBytes()});
      end += layer.packedBytes();
    }
  regions.push_back(
      {{}, end, int64_t(header.fileBytes - header.dataOffset) - end});
  return regions;
}

std::string
WeightsDirectory::getPreamble(std::vector<uint64_t> checksums) const {
  checksums.resize(header.checksumCount);
  std::string bytes(reinterpret_cast<const char *>(&header), sizeof(header));
  bytes.append(reinterpret_cast<const char *>(checksums.data()),
               sizeof(uint64_t) * checksums.size());
  bytes += text;
  bytes.resize(header.dataOffset);
  return bytes;
}
