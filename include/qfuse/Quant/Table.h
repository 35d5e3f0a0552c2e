//===- Table.h - What a code stands for -----------------------------------===//

#ifndef QFUSE_QUANT_TABLE_H
#define QFUSE_QUANT_TABLE_H

#include "qfuse/Support/Floats.h"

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
  };
  /// Which of a float's codes stand for NaN or infinity.
  enum Specials : uint8_t { None, AllOnes, TopExponent, NegativeZero };

  Kind kind = Integers;
  bool hasSign = false;
  uint8_t exponentBits = 0, mantissaBits = 0;
  Specials specials = None;

  /// "int", "nf4", "bnb_fp4", "codebook", a standard float such as "fp8_e4m3",
  /// or one whose codes are all numbers, such as "e2m1" or unsigned "ue3m2".
  static std::optional<Table> parse(StringRef name);
  std::string name() const;

  /// The width of the codes; 0 if the table works at any width.
  int64_t bits() const;
  bool isInteger() const { return kind == Integers; }
  bool isList() const { return kind == Nf4 || kind == BnbFp4; }
  /// The value of a code. A codebook has none, since its groups store them.
  double valueOf(uint32_t code) const;
  /// The largest finite value, for a table of at most 8 bits.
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

/// The table of a safetensors dtype, if it is a float of at most 32 bits.
std::optional<Table> tableOfDtype(StringRef dtype);

} // namespace qfuse

#endif // QFUSE_QUANT_TABLE_H
