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
  /// `NaN` and `Infinity` (as null), and what pasting adds: title lines above
  /// the object, a code fence, and table pipes around each line.
  static Expected<Document> load(StringRef path);
};

/// Parses a strict JSON object with unique keys. Errors start with `origin`.
Expected<SortedJson> parseSortedJson(StringRef text, const Twine &origin);

/// `value` on one short line, for a diagnostic.
std::string excerpt(const Json &value);

} // namespace qfuse

#endif // QFUSE_CHECKPOINT_JSON_H
