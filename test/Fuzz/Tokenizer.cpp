//===- Tokenizer.cpp - Fuzzes the tokenizer's compiler and reader ---------===//
//
// An input is a tokenizer.json or a tokenizer.model, a separator and a text.
// The text then also damages the tables, which the reader must survive.
//
//===----------------------------------------------------------------------===//

#include "Damage.h"

#include "qfuse/Runtime/Text/Stream.h"
#include "qfuse/Runtime/Text/Tokenizer.h"
#include "qfuse/Text/Source.h"

using namespace qfuse;
using namespace qfuse::text;

static void readTables(StringRef bytes, StringRef text) {
  Tables tables = openTables(toBytes(bytes));
  std::vector<uint8_t> isForeign(text.size() + 1);
  Tokenizer plain(tables, 0), special(tables, 0), prompt(tables, 0);
  plain.encodePlain(toBytes(text));
  special.encodeSpecial(toBytes(text));
  prompt.encodePrompt(toBytes(text), isForeign.data());
  Stream stream;
  Vector<uint8_t> decoded(special.arena);
  for (int32_t token :
       ArrayRef(special.tokens.data, special.tokens.size).take_front(256))
    stream.push(tables, token, decoded);
  if (!special.arena.problem && findInvalidByte(Bytes::of(decoded)) >= 0)
    abort();
}

static Error compileAndRead(StringRef file, StringRef text) {
  KeyLedger ledger("");
  Json none = Json::object();
  QFUSE_ASSIGN(TokenizerSource source,
               file.starts_with("{")
                   ? readTokenizerJson(file)
                   : readSentencePiece(file, Keys(ledger, none)));
  if (source.spellings.size() > 1 << 16) // One high id takes a while.
    return Error::success();
  TableWriter writer;
  QFUSE_TRY(compileTokenizer(writer, std::move(source), none, ""));
  std::string bytes = std::move(writer).finish();
  readTables(bytes, text);
  readTables(damage(bytes, text), text);
  return Error::success();
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  auto [file, text] = StringRef(data, size).split("\n====\n");
  llvm::consumeError(compileAndRead(file, text));
  return 0;
}
