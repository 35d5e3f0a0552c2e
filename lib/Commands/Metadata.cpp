//===- Metadata.cpp - qfuse metadata --------------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/Checkpoint/Gguf.h"

using namespace qfuse;

Error qfuse::printMetadata(StringRef path, raw_ostream &out) {
  QFUSE_ASSIGN(GgufFile file, readGguf(path));
  printJson(Json(file.keys), out);
  return Error::success();
}
