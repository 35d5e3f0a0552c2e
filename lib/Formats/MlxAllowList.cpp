//===- MlxAllowList.cpp - MLX tensors with a `quantized` list -------------===//
//
// The list names a submodule's quantized layers, relative to that submodule;
// its other layers are dense, and the rest of the model is not this config's.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Mlx.h"

#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

/// The one prefix under which every entry exists.
static Expected<std::string> findScope(ArrayRef<std::string> entries,
                                       const ModuleNames &modules) {
  std::vector<std::string> scopes;
  std::string missing = entries.front();
  for (StringRef prefix : modules.names.keys()) {
    if (!prefix.consume_back(entries.front()) ||
        !(prefix.empty() || prefix.ends_with(".")))
      continue;
    const auto *absent = llvm::find_if(entries, [&](const std::string &entry) {
      return !modules.names.contains((prefix + entry).str());
    });
    // `--layer` may well give only some of them.
    if (absent == entries.end() || !modules.isComplete)
      scopes.push_back(prefix.str());
    else
      missing = (prefix + *absent).str();
  }
  llvm::sort(scopes);
  if (scopes.size() > 1)
    return fail("the layers in 'quantized' exist under several prefixes: '{0}'",
                llvm::join(scopes, "', '"));
  if (scopes.empty() && modules.isComplete)
    return fail("'quantized' lists a layer that the model lacks: '{0}'",
                missing);
  return scopes.empty() ? "" : scopes.front();
}

QuantConfig qfuse::importMlxAllowList(Keys keys) {
  QuantConfig config;
  Rule defaults = readMlxDefaults(keys, "bits", "group_size", config);
  std::vector<std::string> entries = keys.strings("quantized");
  if (entries.empty())
    keys.reject("quantized", "is empty");
  config.bind = [entries, defaults](QuantConfig &config,
                                    const ModuleNames &modules,
                                    Log &) -> Error {
    QFUSE_ASSIGN(config.scope, findScope(entries, modules));
    for (const std::string &entry : entries)
      config.rules.push_back({.action = RuleAction::Quantize,
                              .origin = "listed in 'quantized'",
                              .name = config.scope + entry});
    config.rules.push_back(
        {.action = RuleAction::Skip, .origin = "not in 'quantized'"});
    config.rules.push_back(defaults);
    return Error::success();
  };
  return config;
}
