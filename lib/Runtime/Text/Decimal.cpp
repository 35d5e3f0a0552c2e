//===- Decimal.cpp - Doubles as Python reads and prints them --------------===//
//
// Both directions compare exact decimal expansions. That is slow but short, and
// messages hold few numbers.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/Text/Decimal.h"

namespace qfuse::text {

namespace {
/// 0.DIGITS times ten to the `point`, with no zero at either end.
struct Decimal {
  /// No midpoint between two doubles has more digits.
  static constexpr int kMaxDigits = 800;

  /// The double with these bits, or the midpoint between it and the next.
  static Decimal expand(uint64_t bits, bool isMidpoint);
  void multiply(uint64_t factor);
  int compare(const Decimal &other) const;
  /// Whether the nearest double is the one with these bits, or a lower one.
  bool roundsToAtMost(uint64_t bits) const;
  void trim() {
    while (count > 0 && digits[count - 1] == 0)
      --count;
  }

  uint8_t digits[kMaxDigits];
  int count = 0, point = 0;
};
} // namespace

void Decimal::multiply(uint64_t factor) {
  uint64_t carry = 0;
  for (int index = count - 1; index >= 0; --index) {
    carry += digits[index] * factor;
    digits[index] = carry % 10;
    carry /= 10;
  }
  for (; carry != 0; carry /= 10, ++point) {
    __builtin_memmove(digits + 1, digits, count++);
    digits[0] = carry % 10;
  }
}

Decimal Decimal::expand(uint64_t bits, bool isMidpoint) {
  constexpr int kFractionBits = 52, kBias = 1075, kStride = 24;
  int exponent = int(bits >> kFractionBits);
  uint64_t whole =
      bits - (uint64_t(exponent - (exponent > 0)) << kFractionBits);
  exponent += (exponent == 0) - kBias - 1;
  Decimal result;
  result.digits[0] = result.count = result.point = 1;
  result.multiply(2 * whole + isMidpoint);
  // Halving is multiplying by 5, and moving the point.
  result.point += exponent < 0 ? exponent : 0;
  for (int left = exponent < 0 ? -exponent : exponent; left > 0;) {
    uint64_t factor = 1;
    for (int step = 0; step < kStride && left > 0; ++step, --left)
      factor *= exponent < 0 ? 5 : 2;
    result.multiply(factor);
  }
  result.trim();
  return result;
}

int Decimal::compare(const Decimal &other) const {
  if (point != other.point)
    return point - other.point;
  int order = __builtin_memcmp(digits, other.digits,
                               count < other.count ? count : other.count);
  return order != 0 ? order : count - other.count;
}

bool Decimal::roundsToAtMost(uint64_t bits) const {
  int order = compare(expand(bits, /*isMidpoint=*/true));
  return order < 0 || (order == 0 && bits % 2 == 0);
}

/// Reads digits with an optional point.
static bool readDigits(Bytes text, int64_t &at, Decimal &number) {
  bool hasDigit = false, hasPoint = false;
  for (; at < text.size; ++at) {
    if (text.data[at] == '.' && !hasPoint) {
      hasPoint = true;
      continue;
    }
    auto digit = uint8_t(text.data[at] - '0');
    if (digit > 9)
      break;
    hasDigit = true;
    if (digit == 0 && number.count == 0) {
      number.point -= hasPoint;
      continue;
    }
    number.point += !hasPoint;
    if (number.count < Decimal::kMaxDigits)
      number.digits[number.count++] = digit;
    else // Only whether any later digit is not 0 can matter.
      number.digits[number.count - 1] |= digit != 0;
  }
  number.trim();
  return hasDigit;
}

bool parseDouble(Bytes text, double &value) {
  constexpr int kHugeExponent = 1 << 26;
  constexpr uint64_t kInfinity = uint64_t(0x7FF) << 52;
  int64_t at = 0;
  auto readSign = [&] {
    bool isMinus = at < text.size && text.data[at] == '-';
    at += isMinus || (at < text.size && text.data[at] == '+');
    return isMinus ? -1 : 1;
  };
  Decimal number;
  int sign = readSign();
  if (!readDigits(text, at, number))
    return false;
  if (at < text.size && (text.data[at] | ' ') == 'e') {
    ++at;
    int direction = readSign(), exponent = 0;
    if (at == text.size)
      return false;
    for (; at < text.size && uint8_t(text.data[at] - '0') <= 9; ++at)
      if (exponent < kHugeExponent)
        exponent = 10 * exponent + text.data[at] - '0';
    number.point += direction * exponent;
  }
  uint64_t low = 0;
  for (uint64_t high = number.count == 0 ? 0 : kInfinity; low < high;) {
    uint64_t middle = (low + high) / 2;
    if (number.roundsToAtMost(middle))
      high = middle;
    else
      low = middle + 1;
  }
  value = sign * __builtin_bit_cast(double, low);
  return at == text.size;
}

/// The fewest digits that lead back to the double, and of those the nearest.
static Decimal shorten(uint64_t bits) {
  Decimal exact = Decimal::expand(bits, /*isMidpoint=*/false);
  for (int count = 1; count < exact.count; ++count) {
    bool isUpNearer =
        exact.digits[count] > 5 ||
        (exact.digits[count] == 5 &&
         (exact.count > count + 1 || exact.digits[count - 1] % 2));
    for (int attempt = 0; attempt < 2; ++attempt) {
      Decimal cut = exact;
      cut.count = count;
      if (isUpNearer == (attempt == 0)) {
        while (cut.count > 0 && cut.digits[cut.count - 1] == 9)
          --cut.count;
        if (cut.count == 0) {
          cut.digits[cut.count++] = 0;
          ++cut.point;
        }
        ++cut.digits[cut.count - 1];
      }
      cut.trim();
      if (cut.roundsToAtMost(bits) && !cut.roundsToAtMost(bits - 1))
        return cut;
    }
  }
  return exact;
}

void printDouble(double value, Vector<uint8_t> &out) {
  auto bits = __builtin_bit_cast(uint64_t, __builtin_fabs(value));
  if (__builtin_signbit(value))
    out.push('-');
  if (bits == 0)
    return out.append("0.0", 3);
  Decimal number = shorten(bits);
  bool hasExponent = number.point > 16 || number.point < -3;
  int point = hasExponent ? 1 : number.point;
  int end = hasExponent || number.count > point ? number.count : point + 1;
  for (int index = point > 0 ? 0 : point - 1; index < end; ++index) {
    if (index == point)
      out.push('.');
    out.push('0' +
             (index >= 0 && index < number.count ? number.digits[index] : 0));
  }
  if (!hasExponent)
    return;
  out.append(number.point > 0 ? "e+" : "e-", 2);
  printInteger(number.point > 0 ? number.point - 1 : 1 - number.point, out, 2);
}

void printInteger(int64_t value, Vector<uint8_t> &out, int width) {
  uint8_t digits[20];
  int count = 0;
  for (uint64_t rest = value < 0 ? 0 - uint64_t(value) : value;
       rest != 0 || count < width; rest /= 10)
    digits[count++] = '0' + rest % 10;
  if (value < 0)
    out.push('-');
  while (count > 0)
    out.push(digits[--count]);
}

} // namespace qfuse::text
