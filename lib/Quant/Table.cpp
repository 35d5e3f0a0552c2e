//===- Table.cpp - What a code stands for ---------------------------------===//

#include "qfuse/Quant/Table.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace qfuse;

namespace {

struct NamedTable {
  StringRef name, dtype;
  Table table;
};

} // namespace

static constexpr NamedTable kNamed[] = {
    {"int", "", {}},
    {"nf4", "", {Table::Nf4}},
    {"bnb_fp4", "", {Table::BnbFp4}},
    {"codebook", "", {Table::Codebook}},
    {"signs", "", kSigns},
    {"iq1", "", kIq1},
    {"iq2", "", kIq2},
    {"iq3xxs", "", kIq3Xxs},
    {"iq3s", "", kIq3S},
    {"iq4", "", kIq4},
    {"fp8_e4m3", "F8_E4M3", kE4M3},
    {"fp8_e5m2", "F8_E5M2", kE5M2},
    {"fp8_e4m3fnuz", "F8_E4M3FNUZ", kE4M3Fnuz},
    {"fp8_e5m2fnuz", "F8_E5M2FNUZ", kE5M2Fnuz},
    {"f16", "F16", {Table::Floats, true, 5, 10, Table::TopExponent}},
    {"bf16", "BF16", {Table::Floats, true, 8, 7, Table::TopExponent}},
    {"f32", "F32", {Table::Floats, true, 8, 23, Table::TopExponent}},
};

/// Quantiles of the normal distribution, as the bits of f32 values.
static constexpr uint32_t kNf4[] = {
    0xBF800000, 0xBF3239B1, 0xBF066B30, 0xBECA32A0, 0xBE91A24D, 0xBE3D353F,
    0xBDBA7871, 0x00000000, 0x3DA2FAFF, 0x3E24CAE3, 0x3E7C04DD, 0x3EAD033A,
    0x3EE1A4B8, 0x3F1007AB, 0x3F3913B3, 0x3F800000};
/// The FP4 values of bitsandbytes, in twelfths. The other eight codes are their
/// negatives.
static constexpr float kBnbFp4[] = {0, 0.0625, 8, 12, 4, 6, 2, 3};

static std::optional<Table> parseBytes(StringRef list) {
  Table table{Table::Bytes};
  for (StringRef number : llvm::split(list, '_')) {
    int sign = number.consume_front("n") ? -1 : 1;
    uint8_t size = 0;
    if (number.getAsInteger(10, size) || size > INT8_MAX ||
        table.byteCount == table.bytes.size())
      return std::nullopt;
    table.bytes[table.byteCount++] = int8_t(sign * size);
  }
  if (table.byteCount < 2 || !llvm::isPowerOf2_32(table.byteCount) ||
      table.largest() == 0)
    return std::nullopt;
  return table;
}

std::optional<Table> Table::parse(StringRef name) {
  for (const NamedTable &named : kNamed)
    if (named.name == name)
      return named.table;
  if (name.consume_front("bytes_"))
    return parseBytes(name);
  Table table{Floats, !name.consume_front("u")};
  if (!name.consume_front("e") || name.consumeInteger(10, table.exponentBits) ||
      !name.consume_front("m") || name.getAsInteger(10, table.mantissaBits) ||
      table.exponentBits < 1 || table.exponentBits > 5 || table.bits() > 16)
    return std::nullopt;
  return table;
}

std::optional<Table> qfuse::tableOfDtype(StringRef dtype) {
  for (const NamedTable &named : kNamed)
    if (named.dtype == dtype)
      return named.table;
  return std::nullopt;
}

std::string Table::name() const {
  for (const NamedTable &named : kNamed)
    if (named.table == *this)
      return named.name.str();
  std::string list = "bytes";
  for (int8_t value : ArrayRef(bytes).take_front(byteCount))
    list += (value < 0 ? "_n" : "_") + std::to_string(std::abs(value));
  if (kind == Bytes)
    return list;
  return formatv("{0}e{1}m{2}", hasSign ? "" : "u", int(exponentBits),
                 int(mantissaBits));
}

int64_t Table::bits() const {
  if (isList())
    return kind == Bytes ? llvm::Log2_32(byteCount) : 4;
  return hasSign + exponentBits + mantissaBits;
}

static int biasOf(const Table &table) {
  return (1 << (table.exponentBits - 1)) -
         (table.specials == Table::NegativeZero ? 0 : 1);
}

double Table::valueOf(uint32_t code) const {
  if (kind == Nf4)
    return std::bit_cast<float>(kNf4[code]);
  if (kind == BnbFp4)
    return kBnbFp4[code % 8] / (code < 8 ? 12.0F : -12.0F);
  if (kind == Bytes)
    return bytes[code % byteCount];
  if (kind != Floats)
    return code;

  uint32_t one = 1U << mantissaBits, top = (1U << exponentBits) - 1;
  uint32_t mantissa = code % one, exponent = code / one & top;
  bool isNegative = code / one > top;
  if ((specials == AllOnes && exponent == top && mantissa == one - 1) ||
      (specials == TopExponent && exponent == top) ||
      (specials == NegativeZero && isNegative && exponent + mantissa == 0))
    return NAN;
  double size =
      std::ldexp(mantissa + (exponent ? one : 0),
                 std::max(int(exponent), 1) - biasOf(*this) - mantissaBits);
  return isNegative ? -size : size;
}

double Table::largest() const {
  double most = 0;
  for (uint32_t code = 0; code < 1U << bits(); ++code)
    most = std::fmax(most, std::abs(valueOf(code)));
  return most;
}

std::optional<double> Table::findUnit() const {
  if (kind == Bytes)
    return 1;
  if (kind != Floats || bits() > 4 || largest() / valueOf(1) > INT8_MAX)
    return std::nullopt;
  return valueOf(1);
}

FloatKind Table::carrier() const {
  return exponentBits < 5 || specials == TopExponent ? FloatKind::F16
                                                     : FloatKind::BF16;
}

double Table::carrierUnit(FloatKind carrier) const {
  return std::ldexp(1, (carrier == FloatKind::F16 ? 15 : 127) - biasOf(*this));
}
