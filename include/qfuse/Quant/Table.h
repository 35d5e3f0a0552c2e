//===- Table.h - What a code stands for -----------------------------------===//

#ifndef QFUSE_QUANT_TABLE_H
#define QFUSE_QUANT_TABLE_H

#include "qfuse/Support/Floats.h"

#include <algorithm>
#include <array>

namespace qfuse {

/// Maps a code to its value: the T of the formula in Scheme.h.
struct Table {
  enum Kind : uint8_t {
    Integers,
    /// From the top bit down: a sign if there is one, the exponent and the
    /// mantissa. The exponent 0 is subnormal.
    Floats,
    /// The two fixed lists of 16 values that bitsandbytes uses.
    Nf4,
    BnbFp4,
    /// Each group stores its own values, in place of a scale.
    Codebook,
    /// The integers in `bytes`.
    Bytes,
  };
  /// Which of a float's codes stand for NaN or infinity.
  enum Specials : uint8_t { None, AllOnes, TopExponent, NegativeZero };

  Kind kind = Integers;
  bool hasSign = false;
  uint8_t exponentBits = 0, mantissaBits = 0;
  Specials specials = None;
  uint8_t byteCount = 0;
  std::array<int8_t, 16> bytes = {};

  /// There must be 2, 4, 8 or 16, of which none is -128.
  static constexpr Table ofBytes(std::initializer_list<int8_t> values) {
    Table table{.kind = Bytes, .byteCount = uint8_t(values.size())};
    std::ranges::copy(values, table.bytes.begin());
    return table;
  }

  /// "int", "nf4", "bnb_fp4", "codebook", a standard float such as "fp8_e4m3",
  /// or one whose codes are all numbers, such as "e2m1" or unsigned "ue3m2".
  /// Bytes are spelled out, as "bytes_n3_n1_1_3", unless they have a name
  /// below.
  static std::optional<Table> parse(StringRef name);
  std::string name() const;

  /// The width of the codes; 0 if the table works at any width.
  int64_t bits() const;
  bool isInteger() const { return kind == Integers; }
  bool isList() const { return kind == Nf4 || kind == BnbFp4 || kind == Bytes; }
  /// The value of a code. A codebook has none, since its groups store them.
  double valueOf(uint32_t code) const;
  /// The largest finite magnitude, for a table of at most 8 bits.
  double largest() const;

  /// A unit of which every value is an int8 multiple, if there is one and the
  /// table has at most 16 values.
  std::optional<double> findUnit() const;

  /// The wider float that decodes this one: a code's bits, moved into its
  /// fields, equal the code's value divided by `carrierUnit`.
  FloatKind carrier() const;
  double carrierUnit(FloatKind carrier) const;

  bool operator==(const Table &) const = default;
};

constexpr Table kE2M1 = {Table::Floats, true, 2, 1};
constexpr Table kE4M3 = {Table::Floats, true, 4, 3, Table::AllOnes};
constexpr Table kE5M2 = {Table::Floats, true, 5, 2, Table::TopExponent};
constexpr Table kE4M3Fnuz = {Table::Floats, true, 4, 3, Table::NegativeZero};
constexpr Table kE5M2Fnuz = {Table::Floats, true, 5, 2, Table::NegativeZero};

/// GGUF's. From "iq1" on they are the values that its vectors consist of, and a
/// code's top bit is a sign.
constexpr Table kSigns = Table::ofBytes({-1, 1});
constexpr Table kIq4 = Table::ofBytes(
    {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
constexpr Table kIq1 = Table::ofBytes({-7, 1, 9, 0, -9, -1, 7, 0});
constexpr Table kIq2 = Table::ofBytes({8, 25, 43, 0, -8, -25, -43, 0});
constexpr Table kIq3Xxs = Table::ofBytes(
    {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62});
constexpr Table kIq3S = Table::ofBytes(
    {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15});

/// The table of a safetensors dtype, if it is a float of at most 32 bits.
std::optional<Table> tableOfDtype(StringRef dtype);

} // namespace qfuse

#endif // QFUSE_QUANT_TABLE_H
