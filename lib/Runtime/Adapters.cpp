//===- Adapters.cpp - Choosing a context's adapter ------------------------===//

#include "qfuse/Runtime/Context.h"

namespace qfuse::runtime {

const char *nameAdapter(const qfuse_model *, int64_t index) {
  const LanguageTables &tables = getLanguage();
  return index >= 0 && index < tables.adapterCount ? tables.adapters[index]
                                                   : nullptr;
}

static const char *nameNumber(int64_t adapter) {
  const char *name = nameAdapter(nullptr, adapter - 1);
  return name ? name : "";
}

qfuse_status findAdapter(const char *name, int64_t &adapter) {
  int64_t count = getLanguage().adapterCount;
  for (adapter = 0; adapter <= count; ++adapter)
    if (__builtin_strcmp(name, nameNumber(adapter)) == 0)
      return QFUSE_OK;
  qfuse_status status =
      fail(QFUSE_INVALID_ARGUMENT, "no adapter is named '", name, "'",
           count == 0 ? "; --lora gives a model its adapters" : "; there are ");
  // The message may be its own first part, since each byte stays in its place.
  for (int64_t other = 1; other <= count; ++other)
    fail(status, qfuse_last_error(), other == 1 ? "'" : ", '",
         nameNumber(other), "'");
  return status;
}

qfuse_status checkSameAdapter(qfuse_status status, const char *origin,
                              int64_t own, int64_t other) {
  if (own == other)
    return QFUSE_OK;
  auto lead = [](int64_t adapter) {
    return adapter == 0 ? "no adapter" : "the adapter ";
  };
  return fail(status, origin, ": the tokens were evaluated with ", lead(other),
              nameNumber(other), ", and this context has ", lead(own),
              nameNumber(own));
}

qfuse_status setContextAdapter(qfuse_context *handle, const char *name) {
  auto &context = *static_cast<Context *>(handle);
  int64_t adapter = 0;
  if (qfuse_status status = findAdapter(name, adapter))
    return status;
  if (context.length != 0 && adapter != context.adapter)
    return fail(QFUSE_INVALID_ARGUMENT,
                "a context with tokens cannot change its adapter; reset it "
                "first");
  context.adapter = adapter;
  return QFUSE_OK;
}

const char *nameContextAdapter(const qfuse_context *context) {
  return nameNumber(static_cast<const Context *>(context)->adapter);
}

} // namespace qfuse::runtime
