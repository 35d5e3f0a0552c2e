//===- Json.h - JSON documents, as people save them -----------------------===//

#ifndef QFUSE_CHECKPOINT_JSON_H
#define QFUSE_CHECKPOINT_JSON_H

#include "qfuse/Support/Error.h"

#include <nlohmann/json.hpp>

namespace qfuse {

/// Keeps the order of keys, which rules need, but finds a key in linear time.
using Json = nlohmann::ordered_json;

/// For tensor headers and shard indices, which have too many keys for Json.
using SortedJson = nlohmann::json;

/// A config file.
struct Document {
  std::string path;
  Json root;

  /// Reads a JSON object. Beyond strict JSON it takes a byte order mark, bare
  /// `NaN` and `Infinity`, and what pasting adds: title lines above the object,
  /// a code fence, and table pipes around each line.
  static Expected<Document> load(StringRef path);
};

/// These parse a strict JSON object with unique keys, in linear time. Errors
/// start with `origin`.
Expected<Json> parseJson(StringRef text, const Twine &origin);
Expected<SortedJson> parseSortedJson(StringRef text, const Twine &origin);

/// The same, but hands over each of the object's members in turn. A whole
/// header, built and freed, would leave the heap in pieces for all that
/// follows.
Error parseMembers(
    StringRef text, const Twine &origin,
    llvm::function_ref<Error(std::string key, const SortedJson &value)> take);

/// Equality in which keys have no order, and a NaN equals itself.
bool isSame(const Json &a, const Json &b);

/// A command's result, in ASCII, so that no name can act on a terminal.
void printJson(const Json &value, raw_ostream &out);

/// `value` on one short line, for a diagnostic.
std::string excerpt(const Json &value);

} // namespace qfuse

#endif // QFUSE_CHECKPOINT_JSON_H
