//===- TokenizerJson.cpp - The files of Hugging Face tokenizers -----------===//

#include "qfuse/Text/Pattern.h"
#include "qfuse/Text/Source.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Base64.h"

namespace qfuse::text {

/// Unicode's extended grapheme clusters.
static constexpr StringLiteral kCluster =
    R"(\r\n|[\r\n\p{cluster Control}]|\p{cluster Prepend}*(?:)"
    R"(\p{cluster L}*(?:\p{cluster V}+|\p{cluster LV}\p{cluster V}*|\p{cluster LVT}))"
    R"(\p{cluster T}*|\p{cluster L}+|\p{cluster T}+|\p{cluster Regional_Indicator}{2})"
    R"(|\p{pictograph}(?:\p{cluster Extend}*\u200D\p{pictograph})*)"
    R"(|\p{conjunct Consonant}(?:\p{conjunct Extend}*\p{conjunct Linker})"
    R"([\p{conjunct Extend}\p{conjunct Linker}]*\p{conjunct Consonant})+)"
    R"(|[^\r\n\p{cluster Control}])[\p{cluster Extend}\u200D\p{cluster SpacingMark}]*)";

static void refuseType(Keys keys, StringRef type) {
  keys.reject("type", "is '" + type + "', which qfuse does not support");
}

static std::string readPattern(Keys keys) {
  Keys pattern = keys.object("pattern");
  return pattern.has("Regex") ? pattern.string("Regex")
                              : Pattern::quote(pattern.string("String"));
}

static void readPrecompiled(Keys keys, Steps &steps) {
  std::vector<char> bytes;
  StepSource step = {Step::MapClusters, kCluster.str()};
  Error error =
      llvm::decodeBase64(keys.string("precompiled_charsmap", ""), bytes);
  if (!error)
    error = readCharacterMap({bytes.data(), bytes.size()})
                .moveInto(step.replacements);
  if (error)
    keys.reject("precompiled_charsmap",
                "is damaged: " + toString(std::move(error)));
  steps.push_back(std::move(step));
}

static void readNormalizer(Keys keys, Steps &steps) {
  std::string type = keys.string("type");
  if (steps.size() > kMaxSteps)
    return keys.reject("type", "is one step too many");
  if (type == "Sequence") {
    for (const Keys &inner : keys.objects("normalizers"))
      readNormalizer(inner, steps);
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" ||
             type == "NFKD") {
    addNormalForm(steps, type);
  } else if (type == "Lowercase") {
    steps.push_back(
        {.kind = Step::Map, .replacements = getReplacements({"lower"})});
  } else if (type == "StripAccents") {
    steps.push_back({Step::Replace, R"(\p{accent})", "", Step::kMovesStart});
  } else if (type == "Strip") {
    if (keys.boolean("strip_left"))
      steps.push_back({Step::TrimStart, R"(\s+)", "", Step::kMovesStart});
    if (keys.boolean("strip_right"))
      steps.push_back({Step::TrimEnd, R"(\s+)"});
  } else if (type == "Replace") {
    steps.push_back({Step::Replace, readPattern(keys), keys.string("content"),
                     Step::kMovesStart});
  } else if (type == "Prepend") {
    steps.push_back(
        {Step::Prepend, "", keys.string("prepend"), Step::kUnlessContinued});
  } else if (type == "Precompiled") {
    readPrecompiled(keys, steps);
  } else if (type == "BertNormalizer") {
    bool lowers = keys.boolean("lowercase");
    addBertNormalizer(steps, keys.boolean("clean_text"),
                      keys.boolean("handle_chinese_chars"),
                      keys.boolean("strip_accents", lowers), lowers);
  } else {
    refuseType(keys, type);
  }
}

static Step::Kind readBehavior(Keys keys) {
  static constexpr StringRef kNames[] = {"Isolated", "Removed",
                                         "MergedWithPrevious", "MergedWithNext",
                                         "Contiguous"};
  std::string name = keys.refuseOtherThan("behavior", kNames);
  return name == kNames[1]   ? Step::SplitRemoving
         : name == kNames[2] ? Step::SplitJoiningPrevious
         : name == kNames[3] ? Step::SplitJoiningNext
         : name == kNames[4] ? Step::SplitJoiningMatches
                             : Step::SplitIsolating;
}

static std::string readPrependScheme(Keys keys) {
  std::string scheme =
      keys.refuseOtherThan("prepend_scheme", {"always", "first", "never"});
  return keys.boolean("add_prefix_space", true) ? scheme : "never";
}

/// For where the spelling of bytes cannot be folded into the vocabulary.
static void spellBytesNow(TokenizerSource &source) {
  if (!std::exchange(source.spellsBytes, false))
    return;
  StepSource &step = source.splitters.emplace_back(StepSource{Step::Map});
  for (auto [byte, spelling] : llvm::enumerate(getByteSpellings()))
    step.replacements.emplace_back(std::string(1, char(byte)), spelling);
}

static void readSplitter(Keys keys, TokenizerSource &source) {
  Steps &steps = source.splitters;
  std::string type = keys.string("type");
  if (steps.size() > kMaxSteps)
    return keys.reject("type", "is one step too many");
  spellBytesNow(source);
  if (type == "Sequence") {
    for (const Keys &inner : keys.objects("pretokenizers"))
      readSplitter(inner, source);
  } else if (type == "Split") {
    steps.push_back({readBehavior(keys), readPattern(keys), "",
                     keys.boolean("invert", false) ? Step::kInverts : 0U});
  } else if (type == "ByteLevel") {
    if (keys.boolean("add_prefix_space"))
      steps.push_back({Step::Prepend, "", " ", Step::kUnlessPresent});
    if (keys.boolean("use_regex", true))
      steps.push_back({Step::SplitIsolating, kGpt2Words.str()});
    source.spellsBytes = true;
  } else if (type == "Metaspace") {
    std::string mark = keys.string("replacement"),
                scheme = readPrependScheme(keys);
    steps.push_back({.kind = Step::Map, .replacements = {{" ", mark}}});
    if (scheme != "never")
      steps.push_back(
          {Step::Prepend, "", mark,
           Step::kUnlessPresent | (scheme == "first" ? Step::kOnlyFirst : 0U)});
    if (keys.boolean("split", true))
      steps.push_back({Step::SplitJoiningNext, Pattern::quote(mark)});
  } else if (type == "Digits") {
    steps.push_back({keys.boolean("individual_digits")
                         ? Step::SplitIsolating
                         : Step::SplitJoiningMatches,
                     R"(\p{rust numeric})"});
  } else if (type == "Punctuation") {
    steps.push_back({readBehavior(keys), R"(\p{bert punctuation})"});
  } else if (type == "Whitespace") {
    steps.push_back({Step::SplitRemoving,
                     R"(\p{rust word}+|[^\p{rust word}\s]+)", "",
                     Step::kInverts});
  } else if (type == "WhitespaceSplit") {
    steps.push_back({Step::SplitRemoving, R"(\s)"});
  } else if (type == "BertPreTokenizer") {
    addBertSplitter(steps);
  } else {
    refuseType(keys, type);
  }
}

/// `isFused` says that the tokens have become one string by now, so a decoder
/// could see across them.
static void readDecoder(Keys keys, std::vector<Decoder> &decoders,
                        bool &isFused) {
  std::string type = keys.string("type");
  if (decoders.size() > kMaxSteps)
    return keys.reject("type", "is one step too many");
  if (type == "Sequence") {
    for (const Keys &inner : keys.objects("decoders"))
      readDecoder(inner, decoders, isFused);
  } else if (type == "Fuse") {
    isFused = true;
  } else if (type == "Strip") {
    keys.oneOf("stop", {0});
    decoders.emplace_back(
        [isFused, lead = keys.oneOf("start", {0, 1})
                             ? keys.string("content")
                             : ""](std::string &spelling, bool isFirst) {
          if ((isFirst || !isFused) && spelling.starts_with(lead))
            spelling.erase(0, lead.size());
        });
  } else if (isFused) {
    keys.reject("type",
                "is '" + type +
                    "' after tokens are joined, which qfuse does not support");
  } else if (type == "ByteLevel") {
    decoders.push_back(makeByteDecoder());
    isFused = true;
  } else if (type == "ByteFallback") {
    decoders.push_back(makeFallbackDecoder());
  } else if (type == "Replace") {
    std::string old = keys.object("pattern").string("String"),
                fresh = keys.string("content");
    if (fresh.size() > old.size())
      keys.reject("content",
                  "is longer than its pattern, which qfuse does not support");
    decoders.emplace_back(
        [=](std::string &spelling, bool) { replaceAll(spelling, old, fresh); });
  } else if (type == "Metaspace") {
    decoders.emplace_back([mark = keys.string("replacement"),
                           prepends = readPrependScheme(keys) != "never"](
                              std::string &spelling, bool isFirst) {
      replaceAll(spelling, mark, isFirst && prepends ? "" : " ");
    });
  } else if (type == "WordPiece") {
    decoders.push_back(
        makeWordPieceDecoder(keys.string("prefix"), keys.boolean("cleanup")));
  } else {
    refuseType(keys, type);
  }
}

static void readPostProcessor(Keys keys, TokenizerSource &source) {
  std::string type = keys.string("type");
  std::vector<int32_t> before, after;
  if (type == "Sequence") {
    for (const Keys &inner : keys.objects("processors"))
      readPostProcessor(inner, source);
  } else if (type == "TemplateProcessing") {
    auto readTokens = [&](Keys item) {
      return keys.object("special_tokens")
          .object(item.object("SpecialToken").string("id"))
          .integers("ids", 0, kMaxVocabulary);
    };
    std::vector<int32_t> *side = &before;
    for (const Keys &item : keys.objects("single")) {
      if (item.has("Sequence"))
        side = &after;
      else
        llvm::append_range(*side, readTokens(item));
    }
    for (Keys item : keys.objects("pair")) {
      bool isText = item.has("Sequence");
      Keys own = item.object(isText ? "Sequence" : "SpecialToken");
      auto kind = int32_t(own.integer("type_id", 0, kMaxVocabulary, 0));
      if (isText)
        source.pair.push_back({own.string("id") == "A" ? PairItem::kFirstText
                                                       : PairItem::kSecondText,
                               kind});
      else
        for (int64_t token : readTokens(item))
          source.pair.push_back({int32_t(token), kind});
    }
  } else if (type == "BertProcessing" || type == "RobertaProcessing") {
    source.pairsAsRoberta = type == "RobertaProcessing";
    for (auto [key, side] :
         {std::pair("cls", &before), std::pair("sep", &after)}) {
      const Json *pair = keys.peek(key);
      if (pair && pair->is_array() && pair->size() == 2 &&
          pair->back().is_number_unsigned())
        side->push_back(pair->back().get<int32_t>());
      else
        keys.reject(key, "must be a token and its id");
    }
  } else if (type != "ByteLevel") {
    refuseType(keys, type);
  }
  source.before.insert(source.before.begin(), before.begin(), before.end());
  llvm::append_range(source.after, after);
}

static Error addWords(TokenizerSource &source, const Json &vocabulary) {
  if (!vocabulary.is_object())
    return fail("the vocabulary must be an object");
  for (const auto &[word, id] : vocabulary.get_ref<const Json::object_t &>()) {
    if (!id.is_number_unsigned() || id >= kMaxVocabulary)
      return fail("the id of '{0}' is {1}, expected one below {2:N}", word,
                  excerpt(id), kMaxVocabulary);
    source.addWord(word, id.get<int32_t>());
  }
  return Error::success();
}

static Error readUnigram(Keys keys, const Json &vocabulary,
                         TokenizerSource &source) {
  constexpr double kUnknownPenalty = 10;
  source.model.kind = WordModel::Unigram;
  for (const Json &piece : vocabulary) {
    if (!piece.is_array() || piece.size() != 2 || !piece[0].is_string() ||
        !piece[1].is_number() || source.scores.size() == kMaxVocabulary)
      return fail("'model.vocab' has {0}, expected a piece and its score",
                  excerpt(piece));
    source.addWord(piece[0].get<std::string>(), int32_t(source.scores.size()));
    source.scores.push_back(piece[1]);
  }
  if (source.scores.empty())
    return fail("'model.vocab' is empty");
  source.model.unknown =
      int32_t(keys.integer("unk_id", 0, std::ssize(source.scores) - 1, -1));
  source.model.unknownScore =
      *llvm::min_element(source.scores) - kUnknownPenalty;
  return Error::success();
}

static Error readMerges(const Json &merges, TokenizerSource &source) {
  for (const Json &merge : merges) {
    if (merge.is_string()) {
      auto [left, right] =
          StringRef(merge.get_ref<const std::string &>()).split(' ');
      QFUSE_TRY(addMerge(source, left, right));
    } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() &&
               merge[1].is_string()) {
      QFUSE_TRY(addMerge(source, merge[0].get<std::string>(),
                         merge[1].get<std::string>()));
    } else {
      return fail("'model.merges' has {0}, expected two tokens",
                  excerpt(merge));
    }
  }
  return Error::success();
}

static Error readModel(Keys keys, TokenizerSource &source) {
  const Json *vocabulary = keys.peek("vocab"), *merges = keys.peek("merges");
  if (!vocabulary)
    return fail("'model.vocab' is missing");
  // Old files leave the type out.
  std::string type =
      keys.string("type", vocabulary->is_array()                 ? "Unigram"
                          : merges                               ? "BPE"
                          : keys.has("max_input_chars_per_word") ? "WordPiece"
                                                                 : "WordLevel");
  source.fallsBackToBytes = keys.boolean("byte_fallback", false);
  if (type != "BPE" || source.fallsBackToBytes)
    spellBytesNow(source);
  if (type == "Unigram")
    return readUnigram(keys, *vocabulary, source);
  QFUSE_TRY(addWords(source, *vocabulary));
  if (keys.has("unk_token"))
    source.model.unknown = source.findId(keys.string("unk_token"));
  if (type == "WordPiece") {
    source.model.kind = WordModel::WordPiece;
    source.model.longestWord =
        keys.integer("max_input_chars_per_word", 0, INT32_MAX);
    source.laterPrefix = keys.string("continuing_subword_prefix");
    return Error::success();
  }
  if (type == "WordLevel") {
    source.model.kind = WordModel::WholeWords;
    source.model.flags = WordModel::kTakesWholeWords;
    return Error::success();
  }
  if (type != "BPE")
    refuseType(keys, type);
  keys.refuseOtherThan("continuing_subword_prefix", {""});
  keys.refuseOtherThan("end_of_word_suffix", {""});
  if (const Json *dropout = keys.peek("dropout"); dropout && *dropout != 0)
    keys.reject("dropout",
                "makes the ids random, which qfuse does not support");
  if (keys.boolean("ignore_merges", false))
    source.model.flags |= WordModel::kTakesWholeWords;
  if (keys.boolean("fuse_unk", false))
    source.model.flags |= WordModel::kFusesUnknown;
  return merges ? readMerges(*merges, source) : Error::success();
}

AddedToken readAddedToken(Keys keys) {
  AddedToken token = {0, keys.string("content"),
                      keys.boolean("special", false)};
  for (auto [key, flag] : {std::pair("lstrip", kStripsLeft),
                           {"rstrip", kStripsRight},
                           {"single_word", kSingleWord},
                           {"normalized", kNormalized}})
    token.flags |= keys.boolean(key, false) ? flag : 0;
  return token;
}

/// The library gives a new token the next id, whatever the file says.
static void readAddedTokens(Keys root, TokenizerSource &source) {
  llvm::StringMap<size_t> places;
  auto next =
      int32_t(source.model.kind == WordModel::Unigram ? source.scores.size()
                                                      : source.ids.size());
  for (const Keys &keys : root.objects("added_tokens")) {
    AddedToken token = readAddedToken(keys);
    if (token.content.empty())
      continue;
    auto [place, isNew] =
        places.try_emplace(token.content, source.added.size());
    auto own = source.ids.find(token.content);
    token.id = !isNew                    ? source.added[place->second].id
               : own != source.ids.end() ? own->second
                                         : next++;
    (isNew ? source.added.emplace_back() : source.added[place->second]) = token;
  }
}

Expected<TokenizerSource> readTokenizerJson(StringRef text) {
  QFUSE_ASSIGN(Json root, parseJson(text, "tokenizer.json"));
  KeyLedger ledger("tokenizer.json");
  Keys keys(ledger, root);
  TokenizerSource source;
  if (keys.has("normalizer"))
    readNormalizer(keys.object("normalizer"), source.normalizers);
  if (keys.has("pre_tokenizer"))
    readSplitter(keys.object("pre_tokenizer"), source);
  if (keys.has("post_processor"))
    readPostProcessor(keys.object("post_processor"), source);
  if (bool isFused = false; keys.has("decoder"))
    readDecoder(keys.object("decoder"), source.decoders, isFused);
  else // The library then joins the tokens with spaces.
    source.decoders.emplace_back([](std::string &spelling, bool isFirst) {
      spelling.insert(0, !isFirst, ' ');
    });
  std::string problem = toString(readModel(keys.object("model"), source));
  readAddedTokens(keys, source);
  QFUSE_TRY(ledger.takeError());
  if (!problem.empty())
    return fail("tokenizer.json: {0}", problem);
  return source;
}

Expected<TokenizerSource> readQwenFiles(StringRef vocabulary,
                                        StringRef merges) {
  QFUSE_ASSIGN(Json words, parseJson(vocabulary, "vocab.json"));
  TokenizerSource source;
  if (Error error = addWords(source, words))
    return fail("vocab.json: {0}", toString(std::move(error)));
  merges.consume_front("\uFEFF");
  for (StringRef line : llvm::split(merges, '\n')) {
    auto [left, right] = line.rtrim('\r').split(' ');
    if (left.empty() || left.starts_with("#version"))
      continue;
    if (Error error = addMerge(source, left, right))
      return fail("merges.txt: {0}", toString(std::move(error)));
  }
  addNormalForm(source.normalizers, "NFC");
  source.splitters = {{Step::SplitIsolating, matchWords()}};
  source.spellsBytes = true;
  source.decoders = {makeByteDecoder()};
  return source;
}

} // namespace qfuse::text
