//===- SdnqTypes.cpp - SDNQ's types, and how it packs them ----------------===//

#include "qfuse/Formats/Sdnq.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Endian.h"

#include <numeric>

using namespace qfuse;
using sdnq::Packing;
using sdnq::Type;

std::optional<Type> Type::parse(StringRef name) {
  std::string lower = name.lower();
  StringRef rest = llvm::StringSwitch<StringRef>(lower)
                       .Cases({"bool", "int1"}, "uint1")
                       .Case("fp1", "ufp1")
                       .Default(lower);
  StringRef native = llvm::StringSwitch<StringRef>(rest)
                         .Cases({"fp32", "float32"}, "f32")
                         .Cases({"fp16", "float16"}, "f16")
                         .Cases({"bf16", "bfloat16"}, "bf16")
                         .Cases({"fp8", "float8_e4m3fn"}, "fp8_e4m3")
                         .Case("float8_e5m2", "fp8_e5m2")
                         .Case("float8_e4m3fnuz", "fp8_e4m3fnuz")
                         .Case("float8_e5m2fnuz", "fp8_e5m2fnuz")
                         .Default("");
  if (std::optional<Table> table = Table::parse(native))
    return Type{table->bits(), false, *table};

  Type type{.isUnsigned = rest.consume_front("u")};
  if (rest.consume_front("int")) {
    if (rest.getAsInteger(10, type.bits) || type.bits < 1 ||
        (type.bits > 16 && type.bits != kMaxStoredBits))
      return std::nullopt;
    return type;
  }
  std::string spelling;
  if (rest.consume_front("fp") && !rest.getAsInteger(10, type.bits)) {
    int64_t exponent = std::clamp<int64_t>(type.bits / 2, 1, 5);
    spelling = formatv("e{0}m{1}", exponent,
                       type.bits - exponent - (type.isUnsigned ? 0 : 1));
  } else if (rest.consume_front("float") &&
             !rest.consumeInteger(10, type.bits) && rest.consume_front("_")) {
    rest.consume_back("_sdnq");
    type.isUnsigned = rest.consume_back("u");
    spelling = rest.consume_back("fn") ? rest : "";
  }
  std::optional<Table> table =
      Table::parse((type.isUnsigned ? "u" : "") + spelling);
  if (!table || table->bits() != type.bits)
    return std::nullopt;
  type.table = *table;
  return type;
}

/// What fills the bits that word `word` has left above its own whole code.
static SmallVector<Packing::Piece> getFilling(int bits, int word) {
  switch (bits) {
  case 3:
    if (word < 2)
      return {{3 + word, 0, 3}, {6 + word, 0, 2}};
    return {{5, 0, 3}, {6, 2, 1}, {7, 2, 1}};
  case 5:
    if (word < 3)
      return {{5 + word, 0, 3}};
    return {{2 + word, 3, 2}, {7, 7 - word, 1}};
  case 6:
    return {{3, 4 - 2 * word, 2}};
  case 7:
  case 15:
    return {{bits, bits - 1 - word, 1}};
  case 9:
  case 11:
    return {{8 + word, 0, 16 - bits}};
  case 13:
    if (word < 12)
      return {{13 + word % 3, word / 3 * 3, 3}};
    return {{13, 12, 1}, {14, 12, 1}, {15, 12, 1}};
  default: // 10, 12 and 14 bits are 5, 6 and 7 at twice the size.
    return llvm::map_to_vector(
        getFilling(bits / 2, word), [](Packing::Piece piece) -> Packing::Piece {
          return {piece.code, 2 * piece.lowBit, 2 * piece.width};
        });
  }
}

/// At 9 and 11 bits, the words from 8 on hold the high bits of the last codes.
static SmallVector<Packing::Piece> getRemainders(int bits) {
  if (bits == 11)
    return {{8, 5, 6},  {11, 5, 6}, {14, 5, 4}, {9, 5, 6},  {12, 5, 6},
            {15, 5, 4}, {10, 5, 6}, {13, 5, 6}, {14, 9, 2}, {15, 9, 2}};
  return llvm::map_to_vector(
      llvm::seq(8, 16), [](int code) { return Packing::Piece{code, 7, 2}; });
}

Packing Packing::of(int64_t bits) {
  int64_t wordBits = bits > 8 ? 16 : 8, common = std::gcd(bits, wordBits);
  Packing packing{bits, wordBits / common, bits / common, {}};
  if (packing.words == 1) {
    for (int code = 0; code < packing.codes; ++code)
      packing.pieces.push_back({code, 0, int(bits)});
    return packing;
  }
  bool hasRemainders = bits == 9 || bits == 11;
  for (int word = 0; word < (hasRemainders ? 8 : packing.words); ++word) {
    packing.pieces.push_back({word, 0, int(bits)});
    llvm::append_range(packing.pieces, getFilling(int(bits), word));
  }
  if (hasRemainders)
    llvm::append_range(packing.pieces, getRemainders(int(bits)));
  return packing;
}

template <typename Word>
std::vector<Word> Packing::unpack(ArrayRef<uint8_t> runs) const {
  constexpr size_t kBits = 8 * sizeof(Word);
  std::vector<Word> values(runs.size() * 8 / bits);
  if constexpr (kBits == 8) {
    if (words == 1) {
      unpackBitStream(runs, bits, values);
      return values;
    }
  }
  for (size_t first = 0, at = 0; first < values.size(); first += codes) {
    for (Piece piece : pieces) {
      auto word = llvm::support::endian::read<Word, llvm::endianness::little>(
          &runs[at / kBits * sizeof(Word)]);
      values[first + piece.code] |=
          (word >> at % kBits & ((1U << piece.width) - 1)) << piece.lowBit;
      at += piece.width;
    }
  }
  return values;
}

template std::vector<uint8_t> Packing::unpack(ArrayRef<uint8_t>) const;
template std::vector<uint16_t> Packing::unpack(ArrayRef<uint8_t>) const;

std::vector<uint8_t> Packing::pack(ArrayRef<uint8_t> values) const {
  std::vector<uint8_t> bytes(values.size() / codes * words);
  for (size_t at = 0; !values.empty(); values = values.drop_front(codes)) {
    for (Piece piece : pieces) {
      bytes[at / 8] |=
          (values[piece.code] >> piece.lowBit & ((1U << piece.width) - 1))
          << at % 8;
      at += piece.width;
    }
  }
  return bytes;
}
