//===- SentencePiece.cpp - SentencePiece's tokenizer.model ----------------===//

#include "qfuse/Text/Source.h"

#include "llvm/Support/DataExtractor.h"
#include "llvm/Support/Endian.h"

namespace qfuse::text {

/// The map is a size, a double array of that size as the library Darts-clone
/// lays it out, and then the replacements.
Expected<Replacements> readCharacterMap(StringRef bytes) {
  constexpr size_t kMaxNodes = 1 << 20, kLongestKey = 64;
  using llvm::support::endian::read32le;
  Replacements replacements;
  if (bytes.empty())
    return replacements;
  if (bytes.size() < 8 || read32le(bytes.data()) > bytes.size() - 4)
    return fail("the character map is cut short");
  uint32_t count = read32le(bytes.data()) / 4;
  StringRef texts = bytes.drop_front(4 + 4 * count);
  auto getUnit = [&](uint32_t place) {
    return place < count ? read32le(bytes.data() + 4 + 4 * size_t(place)) : 0;
  };
  std::vector<std::pair<uint32_t, std::string>> pending = {{0, ""}};
  for (size_t visited = 0; !pending.empty(); ++visited) {
    auto [place, key] = std::move(pending.back());
    pending.pop_back();
    uint32_t unit = getUnit(place),
             base = place ^ unit >> 10 << (unit & 0x200 ? 8 : 0);
    StringRef text =
        texts.substr(getUnit(base) & INT32_MAX).take_front(4 * kLongestKey);
    if (unit & 0x100)
      replacements.emplace_back(key, text.split('\0').first);
    if (visited == kMaxNodes || key.size() > kLongestKey)
      return fail("the character map is too large");
    for (uint32_t label = 1; label < 256; ++label)
      if ((getUnit(base ^ label) & 0x800000FF) == label)
        pending.emplace_back(base ^ label, key + char(label));
  }
  return replacements;
}

/// Any two neighbours that make a piece are joined, the best score first.
static void addScoredMerges(TokenizerSource &source) {
  std::vector<double> order = source.scores;
  llvm::sort(order, std::greater());
  for (auto [id, spelling] : llvm::enumerate(source.spellings)) {
    StringRef word = spelling;
    auto rank =
        uint32_t(llvm::lower_bound(order, source.scores[id], std::greater()) -
                 order.begin() + 1);
    for (size_t cut = 1; cut < word.size() && source.ids.contains(word);
         ++cut) {
      auto left = source.ids.find(word.take_front(cut)),
           right = source.ids.find(word.drop_front(cut));
      if (left != source.ids.end() && right != source.ids.end())
        source.merges.push_back({uint32_t(left->second),
                                 uint32_t(right->second), rank, uint32_t(id)});
    }
  }
  source.scores.clear();
}

Expected<TokenizerSource> convertPieces(const Pieces &pieces) {
  constexpr size_t kLongestPiece = 1024;
  constexpr float kUnknownPenalty = 10;
  TokenizerSource source;
  source.model.kind =
      pieces.isUnigram ? WordModel::Unigram : WordModel::BytePairs;
  source.model.flags = WordModel::kFusesUnknown | WordModel::kRoundsScores;
  source.fallsBackToBytes = pieces.fallsBackToBytes;
  double lowest = INFINITY;
  for (auto [index, piece] : llvm::enumerate(pieces.pieces)) {
    auto id = int32_t(index);
    if (piece.text.size() > kLongestPiece || std::isnan(piece.score) ||
        id == kMaxVocabulary)
      return fail("piece {0} is too long, has no score, or is one too many",
                  id);
    source.spellings.push_back(piece.text);
    source.scores.push_back(piece.score);
    if (piece.type == Pieces::Normal) {
      source.ids.try_emplace(piece.text, id);
      lowest = std::min(lowest, piece.score);
    } else if (piece.type != Pieces::Unused && piece.type != Pieces::Byte) {
      source.added.push_back(
          {id, piece.text, piece.type != Pieces::UserDefined});
    }
    if (piece.type == Pieces::Unknown)
      source.model.unknown = id;
  }
  source.model.unknownScore = float(lowest) - kUnknownPenalty;
  if (!pieces.isUnigram)
    addScoredMerges(source);

  Steps &steps = source.normalizers;
  QFUSE_ASSIGN(Replacements rules, readCharacterMap(pieces.characterMap));
  if (!rules.empty())
    steps.push_back({.kind = Step::Map, .replacements = std::move(rules)});
  uint32_t when = pieces.restarts ? 0 : Step::kOnlyFirst;
  if (pieces.squeezesSpaces) {
    steps.push_back({Step::Replace, "  +", " "});
    steps.push_back({Step::TrimStart, " ", "", when});
  }
  if (pieces.addsSpace)
    steps.push_back({Step::Prepend, "", " ", when});
  steps.push_back(
      {.kind = Step::Map, .replacements = {{" ", kSpaceMark.str()}}});
  if (pieces.squeezesSpaces)
    steps.push_back({Step::TrimEnd, (kSpaceMark + "+").str()});
  source.decoders = {
      [addsSpace = pieces.addsSpace](std::string &spelling, bool isFirst) {
        replaceAll(spelling, kSpaceMark, " ");
        spelling.erase(0, isFirst && addsSpace && spelling.starts_with(' '));
      },
      makeFallbackDecoder()};
  return source;
}

namespace {
/// A field of a protocol buffer.
struct Field {
  uint64_t number, integer = 0;
  StringRef bytes;
};
} // namespace

static Error forEachField(StringRef message,
                          function_ref<Error(const Field &)> use) {
  llvm::DataExtractor data(message, /*IsLittleEndian=*/true, 8);
  llvm::DataExtractor::Cursor cursor(0);
  while (cursor && !data.eof(cursor)) {
    uint64_t tag = data.getULEB128(cursor), type = tag % 8;
    Field field = {tag / 8};
    if (type == 2)
      field.bytes = data.getBytes(cursor, data.getULEB128(cursor));
    else
      field.integer = type == 0   ? data.getULEB128(cursor)
                      : type == 5 ? data.getU32(cursor)
                                  : data.getU64(cursor);
    if (!cursor)
      break;
    QFUSE_TRY(type == 0 || type == 1 || type == 2 || type == 5
                  ? use(field)
                  : fail("not a SentencePiece model"));
  }
  return errorToBool(cursor.takeError())
             ? fail("cut short, or not a SentencePiece model")
             : Error::success();
}

/// The numbers are those of sentencepiece_model.proto.
static Error readModelField(uint64_t part, const Field &field, Pieces &model,
                            int32_t &start, int32_t &end) {
  enum : uint8_t {
    kPiece = 1,
    kTrainer = 2,
    kNormalizer = 3,
    kDenormalizer = 5
  };
  auto is = [&](uint64_t inPart, uint64_t number) {
    return part == inPart && field.number == number;
  };
  if (is(kPiece, 1))
    model.pieces.back().text = field.bytes;
  else if (is(kPiece, 2))
    model.pieces.back().score = llvm::bit_cast<float>(uint32_t(field.integer));
  else if (is(kPiece, 3))
    model.pieces.back().type = int64_t(field.integer);
  else if (is(kTrainer, 3) && field.integer > 2)
    return fail("qfuse does not support a model of words or characters");
  else if (is(kTrainer, 3))
    model.isUnigram = field.integer == 1;
  else if (is(kTrainer, 35))
    model.fallsBackToBytes = field.integer;
  else if (is(kTrainer, 41) || is(kTrainer, 42))
    (field.number == 41 ? start : end) = int32_t(field.integer);
  else if (is(kNormalizer, 2))
    model.characterMap = field.bytes;
  else if (is(kNormalizer, 3) || is(kNormalizer, 4))
    (field.number == 3 ? model.addsSpace : model.squeezesSpaces) =
        field.integer;
  else if (is(kTrainer, 24) && field.integer)
    return fail("qfuse does not support treat_whitespace_as_suffix");
  else if (is(kNormalizer, 5) && !field.integer)
    return fail("qfuse does not support spaces that are not escaped");
  else if (is(kDenormalizer, 2) && !field.bytes.empty())
    return fail("qfuse does not support a denormalizer");
  return Error::success();
}

Expected<TokenizerSource> readSentencePiece(StringRef bytes, Keys settings) {
  Pieces model;
  model.restarts = settings.boolean("legacy", true);
  int32_t start = 1, end = 2;
  TokenizerSource source;
  Error error = forEachField(bytes, [&](const Field &part) {
    if (part.number == 1)
      model.pieces.emplace_back();
    return part.number > 5
               ? Error::success()
               : forEachField(part.bytes, [&](const Field &field) {
                   return readModelField(part.number, field, model, start, end);
                 });
  });
  if (!error)
    error = model.pieces.empty() ? fail("it has no pieces")
                                 : convertPieces(model).moveInto(source);
  if (error)
    return fail("tokenizer.model: {0}", toString(std::move(error)));

  // Unlike in GGUF, a user's symbols are found after normalizing. Unigram has
  // them among its pieces, with a score that always wins.
  llvm::erase_if(source.added, [&](AddedToken &token) {
    if (token.isSpecial)
      return token.id == source.model.unknown;
    if (!model.isUnigram) {
      token.flags = kNormalized;
      token.isNormalForm = true;
      return false;
    }
    source.ids.try_emplace(token.content, token.id);
    source.scores[token.id] = 0.1 * double(token.content.size() - 1);
    return true;
  });
  if (start >= 0 && settings.boolean("add_bos_token", true))
    source.before = {start};
  if (end >= 0 && settings.boolean("add_eos_token", false))
    source.after = {end};
  return source;
}

} // namespace qfuse::text
