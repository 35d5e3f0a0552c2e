//===- Safetensors.cpp - The safetensors container ------------------------===//
//
// A file is an 8-byte length, that many bytes of JSON, and the tensors' data,
// which they must cover with no gap or overlap.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Checkpoint/Safetensors.h"

#include "qfuse/Checkpoint/Foreign.h"
#include "qfuse/Checkpoint/Json.h"
#include "qfuse/Support/Authorship.h"
#include "qfuse/Support/Limits.h"
#include "qfuse/Support/Names.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/EndianStream.h"

using namespace qfuse;

static constexpr uint64_t kLengthBytes = 8;

std::string qfuse::printShape(ArrayRef<int64_t> shape) {
  return formatv("[{0}]", llvm::iterator_range(shape));
}

std::optional<int64_t> qfuse::tensorBytes(StringRef dtype,
                                          ArrayRef<int64_t> shape) {
  int64_t bits = llvm::StringSwitch<int64_t>(dtype)
                     .Case("F4", 4)
                     .StartsWith("F6_", 6)
                     .StartsWith("F8_", 8)
                     .Cases({"BOOL", "U8", "I8"}, 8)
                     .Cases({"I16", "U16", "F16", "BF16"}, 16)
                     .Cases({"I32", "U32", "F32"}, 32)
                     .Cases({"I64", "U64", "F64", "C64"}, 64)
                     .Default(0);
  if (bits == 0)
    return std::nullopt;
  for (int64_t size : shape)
    if (size < 0 || llvm::MulOverflow(bits, size, bits))
      return std::nullopt;
  return bits % 8 == 0 ? std::optional(bits / 8) : std::nullopt;
}

Tensor Tensor::slice(int64_t index) const {
  Tensor part = *this;
  part.shape.erase(part.shape.begin());
  part.bytes = bytes / shape.front();
  part.offset += index * part.bytes;
  return part;
}

Expected<std::vector<uint8_t>> Tensor::readBytes(int64_t first,
                                                 int64_t count) const {
  if (first + count > bytes)
    return reject(
        formatv("has {0} bytes, but the plan needs {1}", bytes, first + count));
  std::vector<uint8_t> data(count);
  QFUSE_TRY(file->read(offset + first, data));
  return data;
}

Expected<std::vector<float>> Tensor::readFloats(int64_t first,
                                                int64_t count) const {
  QFUSE_ASSIGN(FloatKind kind, expectFloat());
  QFUSE_ASSIGN(std::vector<uint8_t> data,
               readBytes(first * bytesOf(kind), count * bytesOf(kind)));
  std::vector<float> values(count);
  decodeFloats(kind, data.data(), values);
  return values;
}

Error Tensor::reject(const Twine &problem) const {
  return fail("{0}: '{1}' {2}", file->path, name, problem.str());
}

Error Tensor::expectDtype(ArrayRef<StringRef> dtypes) const {
  if (llvm::is_contained(dtypes, dtype))
    return Error::success();
  return reject("has dtype " + dtype + ", expected " +
                llvm::join(dtypes, " or "));
}

Expected<FloatKind> Tensor::expectFloat() const {
  if (std::optional<FloatKind> kind = floatKind())
    return *kind;
  return expectDtype({"F16", "BF16", "F32"});
}

Error Tensor::expectRank(size_t rank) const {
  auto isDimension = [](int64_t size) {
    return size >= 1 && size <= kMaxDimension;
  };
  if (shape.size() == rank && llvm::all_of(shape, isDimension))
    return Error::success();
  return reject(formatv("has shape {0}, expected {1} sizes from 1 to {2}",
                        printShape(shape), rank, kMaxDimension));
}

Error Tensor::expectShape(ArrayRef<int64_t> expected, const Twine &why) const {
  if (ArrayRef(shape) == expected)
    return Error::success();
  return reject("has shape " + printShape(shape) + ", expected " +
                printShape(expected) + " " + why);
}

static std::optional<Shape> readSizes(const SortedJson &entry,
                                      const char *key) {
  auto isSize = [](const SortedJson &size) {
    return size.is_number_unsigned() && size.get<int64_t>() >= 0;
  };
  auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !llvm::all_of(*list, isSize))
    return std::nullopt;
  Shape sizes;
  for (const SortedJson &size : *list)
    sizes.push_back(size.get<int64_t>());
  return sizes;
}

static Error readEntry(const SortedJson &entry, uint64_t dataStart,
                       Tensor &tensor) {
  std::optional<Shape> shape = readSizes(entry, "shape");
  std::optional<Shape> range = readSizes(entry, "data_offsets");
  auto dtype = entry.find("dtype");
  if (!shape || !range || range->size() != 2 || dtype == entry.end() ||
      !dtype->is_string())
    return tensor.reject("needs a dtype, a shape and two data_offsets");
  if (std::ssize(*shape) > kMaxAxes)
    return tensor.reject(formatv("has over {0} axes", kMaxAxes));
  tensor.dtype = dtype->get<std::string>();
  tensor.shape = *shape;
  tensor.offset = dataStart + range->front();
  tensor.bytes = range->back() - range->front();
  if (tensorBytes(tensor.dtype, tensor.shape) != tensor.bytes)
    return tensor.reject(
        formatv("has {0} bytes, which is not the size of {1} {2}", tensor.bytes,
                tensor.dtype, printShape(*shape)));
  return Error::success();
}

static Error checkCoverage(MutableArrayRef<Tensor> tensors, uint64_t end,
                           const InputFile &file) {
  llvm::sort(tensors, [](const Tensor &left, const Tensor &right) {
    return std::tie(left.offset, left.bytes) <
           std::tie(right.offset, right.bytes);
  });
  for (const Tensor &tensor : tensors) {
    if (tensor.offset != end)
      return tensor.reject(formatv("starts at byte {0}, but the data before it "
                                   "ends at {1}",
                                   tensor.offset, end));
    end += tensor.bytes;
    if (end > file.size)
      return tensor.reject(formatv("ends at byte {0}, but the file has only "
                                   "{1}: it is truncated",
                                   end, file.size));
  }
  if (end != file.size)
    return fail("{0}: {1} stray bytes follow the last tensor", file.path,
                file.size - end);
  return Error::success();
}

Expected<std::vector<Tensor>> qfuse::readSafetensors(StringRef path) {
  QFUSE_ASSIGN(std::shared_ptr<InputFile> file, InputFile::open(path));
  QFUSE_TRY(refuseForeignFile(*file));
  QFUSE_ASSIGN(std::string start, file->readString(0, kLengthBytes));
  uint64_t length = llvm::support::endian::read64le(start.data());
  if (length > kMaxJsonBytes)
    return fail(
        "{0}: not a safetensors file, or its header has over {1:N} bytes", path,
        kMaxJsonBytes);
  QFUSE_ASSIGN(std::string text, file->readString(kLengthBytes, length));

  std::vector<Tensor> tensors;
  auto add = [&](std::string name, const SortedJson &entry) -> Error {
    if (name == "__metadata__")
      return Error::success();
    QFUSE_TRY(checkName(name, path));
    Tensor &tensor = tensors.emplace_back();
    tensor.name = std::move(name);
    tensor.file = file;
    return readEntry(entry, kLengthBytes + length, tensor);
  };
  QFUSE_TRY(parseMembers(text, path + ": header", add));
  QFUSE_TRY(checkCoverage(tensors, kLengthBytes + length, *file));
  return tensors;
}

void qfuse::writeSafetensorsHeader(ArrayRef<Tensor> tensors,
                                   const Metadata &metadata, raw_ostream &out) {
  SortedJson header = SortedJson::object();
  int64_t offset = 0;
  for (const Tensor &tensor : tensors) {
    header[tensor.name] = {
        {"dtype", tensor.dtype},
        {"shape", std::vector(tensor.shape.begin(), tensor.shape.end())},
        {"data_offsets", {offset, offset + tensor.bytes}}};
    offset += tensor.bytes;
  }
  // transformers refuses metadata that names no format.
  Json first = {{kGeneratorKey, kGeneratorName}, {"format", "pt"}};
  first.update(metadata);
  std::string text = R"({"__metadata__":)" + first.dump() +
                     (tensors.empty() ? "" : ",") + header.dump().substr(1);
  text.resize(llvm::alignTo(text.size(), kLengthBytes), ' ');
  llvm::support::endian::write<uint64_t>(out, text.size(),
                                         llvm::endianness::little);
  out << text;
}
