//===- Keys.h - Reading a config so that no key is lost -------------------===//

#ifndef QFUSE_CHECKPOINT_KEYS_H
#define QFUSE_CHECKPOINT_KEYS_H

#include "qfuse/Checkpoint/Json.h"
#include "qfuse/Support/Limits.h"
#include "llvm/ADT/MapVector.h"

#include <map>
#include <optional>

namespace qfuse {

/// What we do with a config key.
enum class KeyUse : uint8_t {
  Honoured,   ///< It decides something.
  Checked,    ///< It restates something, and must agree.
  Provenance, ///< It only records how the checkpoint was made.
  Refused,    ///< It would change values in a way we lack, so it must be off.
  /// It quantizes activations or a cache, which kernels do in their own way.
  Unreproduced,
  Unknown,
};

StringRef nameOf(KeyUse use);

/// What reading one config has found: each key's use, and the first error.
/// Keeping the error here lets a reader be straight-line code that asks once,
/// at its end; after an error, getters return their fallbacks.
class KeyLedger {
public:
  explicit KeyLedger(std::string file) : file(std::move(file)) {}
  Error takeError();

  const std::string file;
  /// By path, in file order. Entries of a list or map share a `*`.
  llvm::MapVector<std::string, KeyUse, std::map<std::string, unsigned>> uses;

private:
  friend class Keys;
  std::optional<std::string> firstError;
};

/// Typed access to one JSON object. A getter without a fallback requires its
/// key. Null counts as absent.
class Keys {
public:
  /// `path` leads to `object` in diagnostics; `shape` is that path as the
  /// ledger lists it.
  Keys(KeyLedger &ledger, const Json &object, std::string path = "",
       std::string shape = "");

  bool has(StringRef key) const { return peek(key) != nullptr; }
  const Json *peek(StringRef key) const;

  /// The same object, whose getters record this use.
  Keys as(KeyUse newUse) const;

  int64_t integer(StringRef key, int64_t min, int64_t max,
                  std::optional<int64_t> fallback = {});
  int64_t dimension(StringRef key, std::optional<int64_t> fallback = {}) {
    return integer(key, 1, kMaxDimension, fallback);
  }
  int64_t oneOf(StringRef key, ArrayRef<int64_t> allowed,
                std::optional<int64_t> fallback = {});
  /// A positive number.
  double real(StringRef key, std::optional<double> fallback = {});
  bool boolean(StringRef key, std::optional<bool> fallback = {});
  std::string string(StringRef key, std::optional<StringRef> fallback = {});

  /// A value of any type, or null.
  const Json *any(StringRef key);

  /// Absent lists and objects are empty.
  std::vector<std::string> strings(StringRef key);
  std::vector<int64_t> integers(StringRef key, int64_t min, int64_t max);
  Keys object(StringRef key);
  std::vector<Keys> objects(StringRef key);

  /// The entries of an object whose keys are data, such as layer names. Each
  /// comes with a Keys that holds just that entry. An empty `key` means this
  /// object itself.
  void forEachEntry(StringRef key,
                    function_ref<void(StringRef name, Keys entry)> body);

  /// Checked: if present, `key` must equal `expected`, which `source` gives.
  void restates(StringRef key, const Json &expected, StringRef source);

  /// Refused: `key` must be absent, false or empty.
  void refuse(StringRef key, StringRef feature);

  /// Refused: `key` must be absent or one of `supported`, whose first is the
  /// default. Returns the value.
  std::string refuseOtherThan(StringRef key, ArrayRef<StringRef> supported);

  void provenance(ArrayRef<StringRef> keys);
  /// Unreproduced, unless it is absent, false or empty. Returns whether it is.
  bool unreproduced(StringRef key);

  /// Records an error: "FILE: 'PATH.KEY' PROBLEM".
  void reject(StringRef key, const Twine &problem);

  /// Takes this object's keys out of the ledger, until a getter reads them.
  void forgetKeys();

  /// The keys of this object that no getter has asked for.
  std::vector<std::string> findUnread() const;

  std::string pathOf(StringRef key) const;
  const Json &json() const { return *value; }

private:
  const Json *take(StringRef key, bool required,
                   function_ref<bool(const Json &)> isValid,
                   const Twine &expected);
  std::string shapeOf(StringRef key) const;
  void record(StringRef key, KeyUse keyUse);

  KeyLedger *ledger;
  const Json *value;
  std::string path, shape;
  KeyUse use = KeyUse::Honoured;
  /// Set when this stands for one entry of a map, and `value` is its value.
  std::optional<StringRef> entryName;
};

/// The first of these synonyms that is present, or else the first. The others
/// must agree with it.
StringRef chooseSynonym(Keys &keys, ArrayRef<StringRef> synonyms);

} // namespace qfuse

#endif // QFUSE_CHECKPOINT_KEYS_H
