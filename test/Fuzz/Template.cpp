//===- Template.cpp - Fuzzes the template's compiler and machine ----------===//
//
// An input is a template, a separator and the JSON of messages. That then also
// damages the tables, which the machine must survive.
//
//===----------------------------------------------------------------------===//

#include "Damage.h"

#include "qfuse/Runtime/Text/Machine.h"
#include "qfuse/Text/Template.h"

using namespace qfuse;
using namespace qfuse::text;

static void render(StringRef bytes, StringRef json) {
  Tables tables = openTables(toBytes(bytes));
  // A negative size lowers the bounds, so that an endless template ends soon.
  Machine machine(tables, -32000, {2026, 1, 4, 1});
  machine.render(machine.readMessages(toBytes(json)), {},
                 /*startsAnswer=*/true);
  if (!machine.arena.problem && machine.text.size != machine.isForeign.size)
    abort();
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  auto [source, json] = StringRef(data, size).split("\n====\n");
  TableWriter writer;
  if (errorToBool(compileTemplate(writer, source, "", Json::object())))
    return 0;
  std::string bytes = std::move(writer).finish();
  render(bytes, json);
  render(damage(bytes, json), json);
  return 0;
}
