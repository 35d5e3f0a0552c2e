//===- Source.h - A tokenizer, whichever file it came from ----------------===//
//
// Errors name a file without its folder, since the weights keep them for the
// calls that fail later.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_TEXT_SOURCE_H
#define QFUSE_TEXT_SOURCE_H

#include "qfuse/Checkpoint/Keys.h"
#include "qfuse/Text/TableWriter.h"
#include "llvm/ADT/StringMap.h"

#include <functional>

namespace qfuse::text {

inline Bytes toBytes(StringRef text) {
  return {text.bytes_begin(), std::ssize(text)};
}
inline StringRef toText(Bytes bytes) {
  return {reinterpret_cast<const char *>(bytes.data), size_t(bytes.size)};
}

constexpr int64_t kMaxVocabulary = 1 << 22;
/// What SentencePiece writes for a space.
constexpr StringLiteral kSpaceMark = "\u2581";

struct StepSource {
  Step::Kind kind;
  std::string pattern, text;
  uint32_t flags = 0;
  Replacements replacements;
  /// For `OrderMarks`.
  bool composes = false;
};
using Steps = std::vector<StepSource>;

struct AddedToken {
  int32_t id;
  std::string content;
  bool isSpecial;
  /// TokenFlag bits.
  uint8_t flags = 0;
  /// Whether its content is what the normalizers give, and not what they take.
  bool isNormalForm = false;
};

/// Rewrites one token's spelling towards its bytes.
using Decoder = std::function<void(std::string &spelling, bool isFirst)>;

struct TokenizerSource {
  /// Makes `word` that token's spelling, and lets the model produce it.
  void addWord(StringRef word, int32_t id);
  /// An added token's, or else the model's; -1 for none.
  int32_t findId(StringRef spelling) const;

  Steps normalizers, splitters;
  /// Whether the last step is to spell each byte as a character, as GPT-2 does.
  bool spellsBytes = false;

  /// Its tables are still empty.
  WordModel model = {.unknown = -1};
  std::vector<std::string> spellings;
  llvm::StringMap<int32_t> ids;
  std::vector<double> scores;
  std::vector<Merge> merges;
  /// Whether `<0x41>` and its kin stand in for unknown characters.
  bool fallsBackToBytes = false;
  /// What starts WordPiece's later pieces.
  std::string laterPrefix;

  std::vector<AddedToken> added;
  std::vector<Decoder> decoders;
  std::vector<int32_t> before, after;
  /// If the file spells out no pair, the tokens around a text frame it: as in
  /// BERT, or else as in RoBERTa, with two ends between the texts and no types.
  std::vector<PairItem> pair;
  bool pairsAsRoberta = false;
};

// What several readers share, in Parts.cpp.

/// GPT-2's pattern.
constexpr StringLiteral kGpt2Words =
    R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
/// That of most recent vocabularies.
std::string matchWords(StringRef letters = R"(\p{L})", int digits = 1);
/// The character that stands for each byte.
ArrayRef<std::string> getByteSpellings();
/// Nothing if a character stands for no byte.
std::optional<std::string> readSpelledBytes(StringRef spelling);
void replaceAll(std::string &text, StringRef old, StringRef fresh);
/// NFC, NFD, NFKC or NFKD.
void addNormalForm(Steps &steps, StringRef form);
void addBertNormalizer(Steps &steps, bool cleans, bool spacesChinese,
                       bool stripsAccents, bool lowers);
void addBertSplitter(Steps &steps);
Decoder makeByteDecoder();
Decoder makeFallbackDecoder();
Decoder makeWordPieceDecoder(const std::string &prefix, bool cleansUp);
/// It ranks after all so far.
Error addMerge(TokenizerSource &source, StringRef left, StringRef right);

// In SentencePiece.cpp.

/// The rules in SentencePiece's `precompiled_charsmap`.
Expected<Replacements> readCharacterMap(StringRef bytes);

/// What SentencePiece's own file and GGUF both hold.
struct Pieces {
  enum Type : uint8_t {
    Normal = 1,
    Unknown,
    Control,
    UserDefined,
    Unused,
    Byte
  };
  struct Piece {
    std::string text;
    double score = 0;
    int64_t type = Normal;
  };
  std::vector<Piece> pieces;
  bool isUnigram = true, addsSpace = true, squeezesSpaces = true,
       fallsBackToBytes = false;
  /// Whether what follows an added token starts a text of its own.
  bool restarts = true;
  std::string characterMap;
};
Expected<TokenizerSource> convertPieces(const Pieces &pieces);

/// All but its id.
AddedToken readAddedToken(Keys keys);

/// The readers. `settings` are those of tokenizer_config.json.
Expected<TokenizerSource> readTokenizerJson(StringRef text);
Expected<TokenizerSource> readSentencePiece(StringRef bytes, Keys settings);
Expected<TokenizerSource> readQwenFiles(StringRef vocabulary, StringRef merges);
/// `keys` are those under `tokenizer.ggml.`.
Expected<TokenizerSource> readGgufVocabulary(Keys keys);

/// Writes `root.tokenizer`. `named` has the spellings of `eos_token` and its
/// kin, which are control tokens; so are the tags that the template uses.
Error compileTokenizer(TableWriter &writer, TokenizerSource source,
                       const Json &named, StringRef chatTemplate);

} // namespace qfuse::text

#endif // QFUSE_TEXT_SOURCE_H
