//===- GgufVocabulary.cpp - The tokenizer in a GGUF file ------------------===//

#include "qfuse/Text/Source.h"

#include "llvm/ADT/StringExtras.h"

namespace qfuse::text {

namespace {
/// How text is cut into words: by each pattern in turn.
struct Cut {
  /// A file only names its cut, in `tokenizer.ggml.pre`.
  StringRef names;
  std::vector<std::string> patterns;
  bool isComposed = false, takesWholeWords = false, hasBos = false;
};
} // namespace

static constexpr const char *kSpaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

/// Words that a capital starts anew. `limit` narrows their letters.
static std::string matchCased(const std::string &ending, int digits,
                              const std::string &breaks,
                              const std::string &limit = "") {
  std::string lead = R"([^\r\n\p{L}\p{N}]?)",
              caseless = R"(\p{Lm}\p{Lo}\p{M})" + limit + "]",
              upper = R"([\p{Lu}\p{Lt})" + caseless,
              lower = R"([\p{Ll})" + caseless;
  return lead + upper + "*" + lower + "+" + ending + "|" + lead + upper + "+" +
         lower + "*" + ending + R"(|\p{N}{1,)" + std::to_string(digits) +
         R"(}| ?[^\s\p{L}\p{N}]+[)" + breaks + "]*|" + kSpaces;
}

static std::vector<Cut> listCuts() {
  std::string gpt2 = kGpt2Words.str(), llama3 = matchWords(R"(\p{L})", 3),
              clitic = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
              asian = R"([\u0800-\u9FA5\uAC00-\uD7FF]+)";
  // The letters that have a case, but for some scripts.
  std::string cased =
      R"(\s?[\p{Lu}\p{Ll}\p{Lt}&&[^\u0560-\u0588\u10C7-\u10FF\u1C80-\u1C8A\u2D00-\u2D2D)"
      R"(\uA790-\uAB68\x{10570}-\x{105BC}\x{10D50}-\x{10D85}\x{16E40}-\x{1DF2A}]]+)";
  return {
      {"gpt-2", {gpt2}},
      {"olmo mpt", {gpt2}, /*isComposed=*/true},
      {"smollm starcoder refact exaone minerva-7b", {R"(\p{N})", gpt2}},
      {"command-r", {R"(\p{N})", gpt2}, /*isComposed=*/true},
      {"falcon", {R"([\p{P}$+<=>^~|`]+)", gpt2, "[0-9]{3}"}},
      {"llama-bpe llama3 llama-v3 falcon3 lfm2", {llama3}, false, true, true},
      {"glm4", {llama3}, false, true},
      {"dbrx smaug-bpe", {llama3}},
      {"qwen2 deepseek-r1-qwen", {matchWords()}, /*isComposed=*/true},
      {"qwen35", {matchWords(R"(\p{L}\p{M})")}, /*isComposed=*/true},
      {"tekken pixtral", {matchCased("", 1, R"(\r\n/)")}, false, true, true},
      {"gpt-4o", {matchCased(clitic, 3, R"(\r\n/)")}, false, true},
      {"kimi-k2",
       {R"(\p{Han}+|)" + matchCased(clitic, 3, R"(\r\n)", R"(&&[^\p{Han}])")},
       false,
       true},
      {"deepseek-coder",
       {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", asian, R"(\p{N})"}},
      {"deepseek-llm",
       {R"([\r\n])", cased,
        R"(\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+)",
        R"(\s+$)", asian, R"(\p{N}+)"}},
      {"deepseek-v3",
       {R"(\p{N}{1,3})", R"([\u4E00-\u9FA5\u3040-\u30FF]+)",
        R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
        R"(| ?[\p{P}\p{S}]+[\r\n]*|)" +
            std::string(kSpaces)}},
  };
}

static Expected<Pieces> readPieces(Keys keys) {
  Pieces model;
  for (std::string &text : keys.strings("tokens"))
    model.pieces.push_back({std::move(text)});
  std::vector<int64_t> types = keys.integers("token_type", 0, Pieces::Byte);
  for (auto [piece, type] : llvm::zip(model.pieces, types))
    piece.type = type;
  if (const Json *scores = keys.peek("scores"))
    for (auto [piece, score] : llvm::zip(model.pieces, *scores))
      piece.score = score.is_number() ? score.get<double>() : 0;
  if (model.pieces.empty() || model.pieces.size() > kMaxVocabulary)
    return fail("the GGUF file has no tokens, or over {0:N}", kMaxVocabulary);
  model.isUnigram = keys.string("model") == "t5";
  model.fallsBackToBytes = !model.isUnigram;
  model.addsSpace = keys.boolean("add_space_prefix", true);
  model.squeezesSpaces = keys.boolean("remove_extra_whitespaces", false);
  for (int64_t byte :
       keys.integers("precompiled_charsmap", INT8_MIN, UINT8_MAX))
    model.characterMap += char(byte);
  return model;
}

/// The converter marks the start of a word, where WordPiece marks what goes on.
static std::string restoreWordPiece(StringRef text) {
  if (text.consume_front(kSpaceMark) ||
      (text.starts_with("[") && text.ends_with("]")))
    return text.str();
  return ("##" + text).str();
}

static Error addCut(Keys keys, TokenizerSource &source, bool &hasBos) {
  std::string name = keys.string("pre");
  for (const Cut &cut : listCuts()) {
    if (!llvm::is_contained(llvm::split(cut.names, ' '), name))
      continue;
    if (cut.isComposed)
      addNormalForm(source.normalizers, "NFC");
    for (const std::string &pattern : cut.patterns)
      source.splitters.push_back({Step::SplitIsolating, pattern});
    source.model.flags = cut.takesWholeWords ? WordModel::kTakesWholeWords : 0;
    source.spellsBytes = true;
    source.decoders = {makeByteDecoder()};
    hasBos = cut.hasBos;
    return Error::success();
  }
  return fail(
      "the GGUF file's 'tokenizer.ggml.pre' is '{0}', so qfuse cannot tell how "
      "text is cut into words",
      name);
}

Expected<TokenizerSource> readGgufVocabulary(Keys keys) {
  QFUSE_ASSIGN(Pieces model, readPieces(keys));
  std::string kind =
      keys.refuseOtherThan("model", {"gpt2", "llama", "t5", "bert", "gemma4"});
  bool hasBos = kind != "t5", isBert = kind == "bert";
  TokenizerSource source;
  if (kind == "llama" || kind == "t5") {
    QFUSE_ASSIGN(source, convertPieces(model));
  } else {
    for (auto [id, piece] : llvm::enumerate(model.pieces)) {
      source.addWord(isBert ? restoreWordPiece(piece.text) : piece.text,
                     int32_t(id));
      if (piece.type >= Pieces::Unknown && piece.type <= Pieces::UserDefined)
        source.added.push_back(
            {int32_t(id), piece.text, piece.type != Pieces::UserDefined});
    }
    // A first part may be a space.
    for (const std::string &merge : keys.strings("merges")) {
      size_t cut = merge.find(' ', 1);
      QFUSE_TRY(addMerge(source, StringRef(merge).take_front(cut),
                         StringRef(merge).substr(cut + 1)));
    }
  }
  int64_t last = std::ssize(model.pieces) - 1;
  if (kind == "gpt2") {
    QFUSE_TRY(addCut(keys, source, hasBos));
  } else if (isBert) {
    source.model = {.kind = WordModel::WordPiece,
                    .unknown =
                        int32_t(keys.integer("unknown_token_id", 0, last)),
                    .longestWord = 100};
    source.laterPrefix = "##";
    bool lowers = keys.boolean("normalizer.lowercase", true);
    addBertNormalizer(source.normalizers, true, true,
                      keys.boolean("normalizer.strip_accents", lowers), lowers);
    addBertSplitter(source.splitters);
    source.decoders = {makeWordPieceDecoder("##", /*cleansUp=*/true)};
  } else if (kind == "gemma4") {
    source.fallsBackToBytes = true;
    source.normalizers = {
        {.kind = Step::Map, .replacements = {{" ", kSpaceMark.str()}}}};
    source.decoders = {[](std::string &spelling, bool) {
                         replaceAll(spelling, kSpaceMark, " ");
                       },
                       makeFallbackDecoder()};
  }
  source.pairsAsRoberta = !isBert;
  auto addEnd = [&](std::vector<int32_t> &side, StringRef key,
                    StringRef bertsKey) {
    side = {int32_t(
        keys.integer(isBert && keys.has(bertsKey) ? bertsKey : key, 0, last))};
  };
  if (keys.boolean("add_bos_token", hasBos))
    addEnd(source.before, "bos_token_id", "cls_token_id");
  if (isBert || keys.boolean("add_eos_token", kind == "t5"))
    addEnd(source.after, "eos_token_id", "seperator_token_id");
  return source;
}

} // namespace qfuse::text
