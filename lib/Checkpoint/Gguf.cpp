//===- Gguf.cpp - The GGUF container --------------------------------------===//
//
// A file is a magic number, a version, typed keys, a record for each tensor,
// and then their aligned data. All is little-endian.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Checkpoint/Gguf.h"

#include "qfuse/Checkpoint/Foreign.h"
#include "qfuse/Support/Limits.h"
#include "qfuse/Support/Names.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Regex.h"

using namespace qfuse;

static constexpr StringLiteral kGgufMagic = "GGUF";
/// The items of all arrays in a header. A vocabulary takes under a million.
static constexpr uint64_t kMaxGgufItems = 1 << 23;

static constexpr GgufType kGgufTypes[] = {
    {0, "F32", 1, 4},         {1, "F16", 1, 2},
    {2, "Q4_0", 32, 18},      {3, "Q4_1", 32, 20},
    {6, "Q5_0", 32, 22},      {7, "Q5_1", 32, 24},
    {8, "Q8_0", 32, 34},      {10, "Q2_K", 256, 84},
    {11, "Q3_K", 256, 110},   {12, "Q4_K", 256, 144},
    {13, "Q5_K", 256, 176},   {14, "Q6_K", 256, 210},
    {16, "IQ2_XXS", 256, 66}, {17, "IQ2_XS", 256, 74},
    {18, "IQ3_XXS", 256, 98}, {19, "IQ1_S", 256, 50},
    {20, "IQ4_NL", 32, 18},   {21, "IQ3_S", 256, 110},
    {22, "IQ2_S", 256, 82},   {23, "IQ4_XS", 256, 136},
    {24, "I8", 1, 1},         {25, "I16", 1, 2},
    {26, "I32", 1, 4},        {27, "I64", 1, 8},
    {28, "F64", 1, 8},        {29, "IQ1_M", 256, 56},
    {30, "BF16", 1, 2},       {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66},   {39, "MXFP4", 32, 17},
    {40, "NVFP4", 64, 36},    {41, "Q1_0", 128, 18},
    {42, "Q2_0", 64, 18},     {43, "F8_E4M3", 1, 1}};

const GgufType *qfuse::findGgufType(StringRef name) {
  const GgufType *type = std::ranges::find(kGgufTypes, name, &GgufType::name);
  return type == std::end(kGgufTypes) ? nullptr : type;
}

bool qfuse::isGguf(StringRef path) {
  if (!llvm::sys::fs::is_regular_file(path))
    return false;
  auto start = llvm::MemoryBuffer::getFileSlice(path, kGgufMagic.size(), 0);
  return path.ends_with(".gguf") ||
         (start && (*start)->getBuffer() == kGgufMagic);
}

namespace {
/// After its first problem it gives zeros, and `error` has that problem.
class HeaderReader {
public:
  explicit HeaderReader(std::shared_ptr<InputFile> file)
      : file(std::move(file)) {}

  Expected<GgufFile> read();

private:
  void reject(const Twine &problem) {
    if (error.empty())
      error = (file->path + ": " + problem).str();
  }
  StringRef take(uint64_t bytes);
  template <typename Number>
  Number takeNumber() {
    Number number = 0;
    StringRef bytes = take(sizeof(number));
    std::ranges::copy(bytes, reinterpret_cast<char *>(&number));
    return number;
  }
  /// A writer may leave any bytes in a string, and JSON holds only UTF-8.
  std::string takeString() {
    StringRef text = take(takeNumber<uint64_t>());
    return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
  }
  SortedJson takeItem(uint32_t type, StringRef key);
  SortedJson takeValue(StringRef key);
  Tensor takeTensor();
  void place(MutableArrayRef<Tensor> tensors, const SortedJson &alignment);

  std::shared_ptr<InputFile> file;
  std::string header, error;
  uint64_t position = 0, items = 0;
};
} // namespace

StringRef HeaderReader::take(uint64_t bytes) {
  if (bytes > file->size - position)
    reject("it ends within its header\nnote: finish its download");
  else if (position + bytes > kMaxJsonBytes)
    reject(formatv("its header has over {0:N} bytes", kMaxJsonBytes));
  if (error.empty() && position + bytes > header.size()) {
    uint64_t end = std::min<uint64_t>(position + bytes + (1 << 20), file->size);
    Expected<std::string> more =
        file->readString(header.size(), end - header.size());
    if (more)
      header += *more;
    else
      error = toString(more.takeError());
  }
  if (!error.empty())
    return "";
  return StringRef(header).substr(std::exchange(position, position + bytes),
                                  bytes);
}

SortedJson HeaderReader::takeItem(uint32_t type, StringRef key) {
  switch (type) {
  case 0:
    return takeNumber<uint8_t>();
  case 1:
    return takeNumber<int8_t>();
  case 2:
    return takeNumber<uint16_t>();
  case 3:
    return takeNumber<int16_t>();
  case 4:
    return takeNumber<uint32_t>();
  case 5:
    return takeNumber<int32_t>();
  case 6:
    return takeNumber<float>();
  case 7:
    return takeNumber<uint8_t>() != 0;
  case 8:
    return takeString();
  case 10:
    return takeNumber<uint64_t>();
  case 11:
    return takeNumber<int64_t>();
  case 12:
    return takeNumber<double>();
  default:
    reject(formatv("'{0}' has a value of the type {1}, which is no number or "
                   "string",
                   key, type));
    return nullptr;
  }
}

SortedJson HeaderReader::takeValue(StringRef key) {
  constexpr uint32_t kArray = 9;
  auto type = takeNumber<uint32_t>();
  if (type != kArray)
    return takeItem(type, key);
  type = takeNumber<uint32_t>();
  auto count = takeNumber<uint64_t>();
  items = llvm::SaturatingAdd(items, count);
  if (items > kMaxGgufItems)
    reject(formatv("its arrays have over {0:N} items", kMaxGgufItems));
  SortedJson list = SortedJson::array();
  while (error.empty() && list.size() < count)
    list.push_back(takeItem(type, key));
  return list;
}

Tensor HeaderReader::takeTensor() {
  Tensor tensor{.name = takeString(), .file = file};
  if (Error problem = checkName(tensor.name, file->path);
      problem && error.empty())
    error = toString(std::move(problem));
  else
    llvm::consumeError(std::move(problem));
  auto rank = takeNumber<uint32_t>();
  if (rank > kMaxAxes)
    reject(formatv("'{0}' has {1} axes", tensor.name, rank));
  while (error.empty() && tensor.shape.size() < rank)
    tensor.shape.insert(tensor.shape.begin(), takeNumber<int64_t>());
  auto id = takeNumber<uint32_t>();
  tensor.offset = takeNumber<uint64_t>();
  const GgufType *type = std::ranges::find(kGgufTypes, id, &GgufType::id);
  if (type == std::end(kGgufTypes)) {
    reject(formatv("'{0}' has the type {1}, which qfuse does not know",
                   tensor.name, id));
    return tensor;
  }
  tensor.dtype = type->name;
  std::optional<int64_t> count = tensorBytes("U8", tensor.shape);
  if (!count ||
      (tensor.shape.empty() ? 1 : tensor.shape.back()) % type->size != 0)
    reject(
        formatv("'{0}' has shape {1}, whose rows are not whole blocks of {2}",
                tensor.name, printShape(tensor.shape), type->name));
  else
    tensor.bytes = *count / type->size * type->bytes;
  return tensor;
}

/// Offsets count from the first aligned byte after the header.
void HeaderReader::place(MutableArrayRef<Tensor> tensors,
                         const SortedJson &alignment) {
  if (!alignment.is_number_unsigned() || alignment > UINT32_MAX ||
      !llvm::isPowerOf2_64(alignment.get<uint64_t>()))
    return reject("'general.alignment' must be a power of two");
  uint64_t start = llvm::alignTo(position, alignment.get<uint64_t>()),
           end = start;
  std::ranges::sort(tensors, {}, [](const Tensor &tensor) {
    return std::pair(tensor.offset, tensor.bytes);
  });
  for (Tensor &tensor : tensors) {
    tensor.offset = llvm::SaturatingAdd(tensor.offset, start);
    if (tensor.offset < end)
      return reject("'" + tensor.name + "' overlaps another tensor");
    end = llvm::SaturatingAdd<uint64_t>(tensor.offset, tensor.bytes);
    if (end > file->size)
      return reject(formatv("'{0}' ends at byte {1:N}, and the file has {2:N}\n"
                            "note: finish its download",
                            tensor.name, end, file->size));
  }
}

Expected<GgufFile> HeaderReader::read() {
  if (take(kGgufMagic.size()) != kGgufMagic) {
    QFUSE_TRY(refuseForeignFile(*file));
    return fail("{0}: this is no GGUF file", file->path);
  }
  if (auto version = takeNumber<uint32_t>(); version != 2 && version != 3)
    reject(version > UINT16_MAX
               ? "it is big-endian, and qfuse reads little-endian GGUF"
               : formatv("it has version {0} of GGUF, and qfuse reads 2 and 3",
                         version)
                     .str());
  auto tensorCount = takeNumber<uint64_t>(), keyCount = takeNumber<uint64_t>();
  if (std::max(tensorCount, keyCount) > kMaxTensors)
    reject(formatv("over {0:N} tensors or keys", kMaxTensors));
  GgufFile result = {SortedJson::object()};
  while (error.empty() && result.keys.size() < keyCount) {
    std::string key = takeString();
    if (!result.keys.emplace(key, takeValue(key)).second)
      reject("it has the key '" + key + "' twice");
  }
  while (error.empty() && result.tensors.size() < tensorCount)
    result.tensors.push_back(takeTensor());
  place(result.tensors,
        result.keys.value("general.alignment", SortedJson(32U)));
  if (!error.empty())
    return fail("{0}", error);
  return result;
}

static Expected<GgufFile> readPart(StringRef path) {
  QFUSE_TRY(refuseDownloadOf(path));
  QFUSE_ASSIGN(std::shared_ptr<InputFile> file, InputFile::open(path));
  return HeaderReader(file).read();
}

Expected<GgufFile> qfuse::readGguf(StringRef path) {
  QFUSE_ASSIGN(GgufFile whole, readPart(path));
  SortedJson count = whole.keys.value("split.count", SortedJson(1));
  if (!count.is_number_integer() || count <= 1)
    return whole;
  SmallVector<StringRef> pieces;
  if (!llvm::Regex(R"(^(.*-)[0-9]{5}(-of-[0-9]{5}\.gguf)$)",
                   llvm::Regex::IgnoreCase)
           .match(path, &pieces))
    return fail("{0}: this is one of {1} parts, whose names must end as in "
                "-00001-of-{1,0+5}.gguf",
                path, count.dump());
  for (int64_t number = 0; number < count; ++number) {
    std::string name =
        formatv("{0}{1,0+5}{2}", pieces[1], number + 1, pieces[2]);
    QFUSE_ASSIGN(GgufFile part, readPart(name));
    if (part.keys.value("split.no", SortedJson()) != number ||
        part.keys["split.count"] != count)
      return fail("{0}: this is not part {1} of {2}", name, number + 1,
                  count.dump());
    if (number == 0)
      whole = std::move(part);
    else
      llvm::append_range(whole.tensors, part.tensors);
  }
  if (whole.keys.value("split.tensors.count", SortedJson()) !=
      whole.tensors.size())
    return fail("{0}: its parts have {1} tensors, and not the number of "
                "'split.tensors.count'",
                path, whole.tensors.size());
  return whole;
}
