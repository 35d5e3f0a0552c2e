//===- Page.h - What reports of layers share ------------------------------===//

#ifndef QFUSE_COMMANDS_PAGE_H
#define QFUSE_COMMANDS_PAGE_H

#include "qfuse/Support/Names.h"
#include "llvm/Support/JSON.h"

#include <map>

namespace qfuse {

struct NaturalOrder {
  bool operator()(StringRef a, StringRef b) const { return naturalLess(a, b); }
};
template <typename T>
using ByName = std::map<std::string, T, NaturalOrder>;

/// A name, cut at its first number: "model.layers", "7" and "mlp.up_proj".
/// Later numbers become stars, so the experts of a decoder block share a place.
struct Place {
  explicit Place(StringRef name);

  /// The name for all decoder blocks: "model.layers.*.mlp.up_proj".
  std::string fold() const {
    return block.empty() ? kind : stack + ".*." + kind;
  }

  std::string stack, block, kind;
};

/// Fills an embedded Mustache template, which escapes all of `data`.
void renderPage(StringRef name, llvm::json::Object data, raw_ostream &out);

} // namespace qfuse

#endif // QFUSE_COMMANDS_PAGE_H
