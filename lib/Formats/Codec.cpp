//===- Codec.cpp - Dense layers, and what codecs share --------------------===//

#include "qfuse/Formats/Codec.h"

#include "qfuse/Support/Names.h"
#include "llvm/Support/Endian.h"

using namespace qfuse;

void qfuse::assumeShape(int64_t n, int64_t k,
                        llvm::SmallVectorImpl<Reading> &readings) {
  llvm::erase_if(readings, [&](const Reading &r) { return r.k != n * k; });
  for (Reading &reading : readings)
    reading.k = k;
}

bool qfuse::isActivationScale(StringRef part) {
  if (part == "scale_input") // ComfyUI's.
    return true;
  return (part.consume_back("_global_scale") || part.consume_back("_scale") ||
          part.consume_back("_zero_point") || part.consume_back("_scale_ub")) &&
         llvm::is_contained(
             {"input", "output", "activation", "q", "k", "v", "kv", "prob"},
             part);
}

int64_t qfuse::guessGroup(int64_t k, int64_t groups) {
  if (groups == 1)
    return kPerChannel;
  auto power = int64_t(llvm::PowerOf2Ceil(llvm::divideCeil(k, groups)));
  bool powerFits = llvm::divideCeilSigned(k, power) == groups;
  if (k % groups != 0)
    return powerFits ? power : 0;
  return powerFits && power != k / groups ? 0 : k / groups;
}

std::vector<uint8_t> qfuse::transpose(ArrayRef<uint8_t> bytes, int64_t rows,
                                      int64_t size) {
  std::vector<uint8_t> result(bytes.size());
  int64_t columns = std::ssize(bytes) / rows / size;
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < columns; ++column)
      std::memcpy(&result[(column * rows + row) * size],
                  &bytes[(row * columns + column) * size], size);
  return result;
}

/// Eight codes take `Bits` bytes. A constant width lets this unroll.
template <int Bits>
static void unpackOctets(const uint8_t *stream, size_t octets, uint8_t *codes) {
  for (; octets > 0; --octets, stream += Bits, codes += 8) {
    uint64_t word = 0;
    for (int byte = 0; byte < Bits; ++byte)
      word |= uint64_t(stream[byte]) << 8 * byte;
    for (int code = 0; code < 8; ++code)
      codes[code] = word >> code * Bits & ((1 << Bits) - 1);
  }
}

void qfuse::unpackBitStream(ArrayRef<uint8_t> stream, int64_t bits,
                            MutableArrayRef<uint8_t> codes) {
  static constexpr std::array kByWidth = {
      unpackOctets<1>, unpackOctets<2>, unpackOctets<3>, unpackOctets<4>,
      unpackOctets<5>, unpackOctets<6>, unpackOctets<7>, unpackOctets<8>};
  size_t octets = codes.size() / 8;
  kByWidth[bits - 1](stream.data(), octets, codes.data());

  uint8_t lastBytes[8] = {}, lastCodes[8];
  llvm::copy(stream.drop_front(octets * bits).take_front(bits), lastBytes);
  kByWidth[bits - 1](lastBytes, 1, lastCodes);
  std::copy_n(lastCodes, codes.size() % 8, codes.data() + 8 * octets);
}

std::vector<uint8_t> qfuse::packBitStream(ArrayRef<uint8_t> codes,
                                          int64_t bits) {
  std::vector<uint8_t> stream;
  stream.reserve(codes.size() * bits / 8 + 1);
  uint32_t pending = 0;
  int64_t count = 0;
  for (uint32_t code : codes) {
    pending |= code << count;
    for (count += bits; count >= 8; count -= 8, pending >>= 8)
      stream.push_back(uint8_t(pending));
  }
  if (count > 0)
    stream.push_back(uint8_t(pending));
  return stream;
}

std::vector<uint8_t> qfuse::encodeSignedBytes(ArrayRef<uint8_t> codes) {
  std::vector<uint8_t> bytes = codes.vec();
  for (uint8_t &byte : bytes)
    byte ^= 0x80;
  return bytes;
}

std::vector<uint8_t> qfuse::encodeAll(FloatKind kind, ArrayRef<float> values) {
  std::vector<uint8_t> bytes(values.size() * bytesOf(kind));
  encodeFloats(kind, values, bytes.data());
  return bytes;
}

Expected<std::vector<float>> qfuse::readFloatRows(const RowRequest &request,
                                                  StringRef part,
                                                  int64_t perRow) {
  QFUSE_ASSIGN(Tensor tensor, request.checkpoint.get(request.layer, part));
  return tensor.readFloats(request.first * perRow, request.count * perRow);
}

Expected<std::vector<float>> qfuse::readFloatColumns(const RowRequest &request,
                                                     const Tensor &tensor,
                                                     int64_t perRow) {
  return readTransposed<float>(request.first, request.count, request.n, perRow,
                               [&](int64_t start, int64_t count) {
                                 return tensor.readFloats(start, count);
                               });
}

Error qfuse::dropConstantZeros(const RowRequest &request, const Tensor &zeros,
                               Rows &rows) {
  if (request.scheme.offset == OffsetKind::Zero)
    return Error::success();
  auto expected = float(request.scheme.symmetricZero());
  if (llvm::all_of(std::exchange(rows.offsets, {}),
                   [&](float zero) { return zero == expected; }))
    return Error::success();
  return zeros.reject(formatv(
      "holds zero points that are not centred, but the config says that the "
      "layer is symmetric\nnote: correct the config; for this layer, --set "
      "'{0}=offset:zero' uses them as "
      "stored",
      withoutMemberIndex(request.layer)));
}

Expected<std::vector<uint8_t>> qfuse::readSignedBytes(const RowRequest &request,
                                                      StringRef part) {
  QFUSE_ASSIGN(Tensor tensor, request.checkpoint.get(request.layer, part));
  QFUSE_ASSIGN(
      std::vector<uint8_t> codes,
      tensor.readBytes(request.first * request.k, request.count * request.k));
  return encodeSignedBytes(codes); // It is its own inverse.
}
