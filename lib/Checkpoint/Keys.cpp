//===- Keys.cpp - Reading a config so that no key is lost -----------------===//

#include "qfuse/Checkpoint/Keys.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <cmath>

using namespace qfuse;

StringRef qfuse::nameOf(KeyUse use) {
  static constexpr StringLiteral kNames[] = {"honoured",     "checked",
                                             "provenance",   "refused",
                                             "unreproduced", "unknown"};
  return kNames[unsigned(use)];
}

Error KeyLedger::takeError() {
  return firstError ? fail("{0}: {1}", file, *firstError) : Error::success();
}

Keys::Keys(KeyLedger &ledger, const Json &object, std::string path,
           std::string shape)
    : ledger(&ledger), value(&object), path(std::move(path)),
      shape(std::move(shape)) {
  for (const auto &entry : object.items())
    ledger.uses.try_emplace(shapeOf(entry.key()), KeyUse::Unknown);
}

std::string Keys::pathOf(StringRef key) const {
  return path.empty() ? key.str() : (path + "." + key).str();
}

std::string Keys::shapeOf(StringRef key) const {
  StringRef last = entryName ? "*" : key;
  return shape.empty() ? last.str() : (shape + "." + last).str();
}

const Json *Keys::peek(StringRef key) const {
  if (entryName)
    return value->is_null() ? nullptr : value;
  auto found = value->find(key.str());
  if (found != value->end())
    return found->is_null() ? nullptr : &*found;
  // As a mere unknown key, it would leave this one at its default.
  for (const auto &entry : value->items())
    if (key.equals_insensitive(entry.key()))
      Keys(*this).reject(entry.key(), "must be spelled '" + key + "'");
  return nullptr;
}

Keys Keys::as(KeyUse newUse) const {
  Keys copy = *this;
  copy.use = newUse;
  return copy;
}

void Keys::reject(StringRef key, const Twine &problem) {
  if (!ledger->firstError)
    ledger->firstError = ("'" + pathOf(key) + "' " + problem).str();
}

void Keys::record(StringRef key, KeyUse keyUse) {
  // The entries of a map share their uses, and one must not hide another's.
  if (KeyUse &recorded = ledger->uses[shapeOf(key)];
      recorded != KeyUse::Unreproduced)
    recorded = keyUse;
}

const Json *Keys::take(StringRef key, bool required,
                       function_ref<bool(const Json &)> isValid,
                       const Twine &expected) {
  bool isThere = entryName || value->contains(key.str());
  if (isThere)
    record(key, use);
  const Json *found = peek(key);
  if (!found && required)
    reject(key, (isThere ? "is null; expected " : "is missing; expected ") +
                    expected);
  if (!found || isValid(*found))
    return found;
  reject(key, "is " + excerpt(*found) + "; expected " + expected);
  return nullptr;
}

static bool isInRange(const Json &value, int64_t min, int64_t max) {
  if (value.is_number_unsigned() && value.get<uint64_t>() > uint64_t(max))
    return false;
  return value.is_number_integer() && value.get<int64_t>() >= min &&
         value.get<int64_t>() <= max;
}

int64_t Keys::integer(StringRef key, int64_t min, int64_t max,
                      std::optional<int64_t> fallback) {
  const Json *found = take(
      key, !fallback,
      [&](const Json &json) { return isInRange(json, min, max); },
      "an integer from " + Twine(min) + " to " + Twine(max));
  return found ? found->get<int64_t>()
               : fallback.value_or(std::clamp<int64_t>(1, min, max));
}

int64_t Keys::oneOf(StringRef key, ArrayRef<int64_t> allowed,
                    std::optional<int64_t> fallback) {
  auto isAllowed = [&](const Json &json) {
    return json.is_number_integer() &&
           llvm::is_contained(allowed, json.get<int64_t>());
  };
  const Json *found =
      take(key, !fallback, isAllowed,
           formatv("{0}{1}", allowed.size() > 1 ? "one of " : "",
                   llvm::iterator_range(allowed)));
  return found ? found->get<int64_t>() : fallback.value_or(allowed.front());
}

double Keys::real(StringRef key, std::optional<double> fallback) {
  const Json *found = take(
      key, !fallback,
      [](const Json &json) {
        return json.is_number() && json > 0 && json < INFINITY;
      },
      "a positive number");
  return found ? found->get<double>() : fallback.value_or(1);
}

std::vector<std::string> Keys::findUnread() const {
  std::vector<std::string> unread;
  for (const auto &entry : value->items())
    if (ledger->uses.lookup(shapeOf(entry.key())) == KeyUse::Unknown)
      unread.push_back(entry.key());
  return unread;
}

bool Keys::boolean(StringRef key, std::optional<bool> fallback) {
  const Json *found =
      take(key, !fallback, std::mem_fn(&Json::is_boolean), "true or false");
  return found ? found->get<bool>() : fallback.value_or(false);
}

std::string Keys::string(StringRef key, std::optional<StringRef> fallback) {
  const Json *found =
      take(key, !fallback, std::mem_fn(&Json::is_string), "a string");
  return found ? found->get<std::string>() : fallback.value_or("").str();
}

const Json *Keys::any(StringRef key) {
  return take(key, false, [](const Json &) { return true; }, "");
}

static auto isListOf(function_ref<bool(const Json &)> isElement) {
  return [=](const Json &json) {
    return json.is_array() && llvm::all_of(json, isElement);
  };
}

std::vector<std::string> Keys::strings(StringRef key) {
  const Json *found = take(key, false, isListOf(std::mem_fn(&Json::is_string)),
                           "a list of strings");
  return found ? found->get<std::vector<std::string>>()
               : std::vector<std::string>();
}

std::vector<int64_t> Keys::integers(StringRef key, int64_t min, int64_t max) {
  auto isElement = [&](const Json &json) { return isInRange(json, min, max); };
  const Json *found =
      take(key, false, isListOf(isElement),
           "a list of integers from " + Twine(min) + " to " + Twine(max));
  return found ? found->get<std::vector<int64_t>>() : std::vector<int64_t>();
}

Keys Keys::object(StringRef key) {
  static const Json kEmpty = Json::object();
  const Json *found =
      take(key, false, std::mem_fn(&Json::is_object), "an object");
  return Keys(*ledger, found ? *found : kEmpty, pathOf(key), shapeOf(key))
      .as(use);
}

std::vector<Keys> Keys::objects(StringRef key) {
  std::vector<Keys> result;
  if (const Json *found =
          take(key, false, isListOf(std::mem_fn(&Json::is_object)),
               "a list of objects"))
    for (const Json &element : *found)
      result.push_back(Keys(*ledger, element,
                            formatv("{0}[{1}]", pathOf(key), result.size()),
                            shapeOf(key) + "[*]")
                           .as(use));
  return result;
}

void Keys::forEachEntry(StringRef key,
                        function_ref<void(StringRef, Keys)> body) {
  const Json *map =
      key.empty()
          ? value
          : take(key, false, std::mem_fn(&Json::is_object), "an object");
  if (!map)
    return;
  Keys entry = *this;
  if (!key.empty()) {
    entry.path = pathOf(key);
    entry.shape = shapeOf(key);
  }
  for (const auto &[name, element] : map->get_ref<const Json::object_t &>()) {
    entry.value = &element;
    entry.entryName = name;
    body(name, entry);
  }
}

void Keys::restates(StringRef key, const Json &expected, StringRef source) {
  const Json *found = as(KeyUse::Checked).any(key);
  if (found && !isSame(*found, expected))
    reject(
        key,
        formatv("is {0}, but {1} gives {2}",
                found->is_primitive() ? found->dump() : excerpt(*found), source,
                expected.is_primitive() ? expected.dump() : excerpt(expected)));
}

/// Whether a key's value asks for something.
static bool isOn(const Json *value) {
  return value && !value->empty() && *value != false;
}

void Keys::refuse(StringRef key, StringRef feature) {
  const Json *found = as(KeyUse::Refused).any(key);
  if (isOn(found))
    reject(key, formatv("is {0}, and qfuse does not support {1}",
                        excerpt(*found), feature));
}

std::string Keys::refuseOtherThan(StringRef key,
                                  ArrayRef<StringRef> supported) {
  std::string found = as(KeyUse::Checked).string(key, supported.front());
  if (!llvm::is_contained(supported, found))
    reject(key, formatv("is \"{0}\", which qfuse does not support\n"
                        "note: supported: {1}",
                        found, llvm::join(supported, ", ")));
  return found;
}

void Keys::provenance(ArrayRef<StringRef> keys) {
  for (StringRef key : keys)
    if (value->contains(key.str()))
      record(key, KeyUse::Provenance);
}

bool Keys::unreproduced(StringRef key) {
  if (!isOn(as(KeyUse::Checked).any(key)))
    return false;
  record(key, KeyUse::Unreproduced);
  return true;
}

void Keys::forgetKeys() {
  llvm::StringSet<> own;
  for (const auto &entry : value->items())
    own.insert(shapeOf(entry.key()));
  ledger->uses.remove_if(
      [&](const auto &use) { return own.contains(use.first); });
}

StringRef qfuse::chooseSynonym(Keys &keys, ArrayRef<StringRef> synonyms) {
  for (StringRef chosen : synonyms) {
    const Json *value = keys.peek(chosen);
    if (!value)
      continue;
    for (StringRef other : synonyms)
      keys.restates(other, *value, ("'" + chosen + "'").str());
    return chosen;
  }
  return synonyms.front();
}
