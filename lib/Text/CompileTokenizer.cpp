//===- CompileTokenizer.cpp - From a tokenizer to its tables --------------===//

#include "qfuse/Runtime/Text/Tokenizer.h"
#include "qfuse/Text/Pattern.h"
#include "qfuse/Text/Source.h"

namespace qfuse::text {

/// Marks the control tokens, and those that answers do not show. DeepSeek's
/// roles and Qwen's tags are not marked special, but templates use them.
static std::vector<uint8_t>
listFlags(TokenizerSource &source, const Json &named, StringRef chatTemplate) {
  std::vector<int32_t> silent = source.before;
  for (const auto &[name, spelling] : named.items()) {
    std::string content = spelling;
    int32_t id = source.findId(content);
    if (id < 0)
      continue;
    auto token = std::ranges::find(source.added, id, &AddedToken::id);
    (token == source.added.end()
         ? source.added.emplace_back(AddedToken{id, content})
         : *token)
        .isSpecial = true;
    if (name == "bos_token" || name == "eos_token" || name == "pad_token")
      silent.push_back(id);
  }
  for (const AddedToken &token : source.added) {
    source.spellings.resize(
        std::max<size_t>(source.spellings.size(), token.id + 1));
    source.spellings[token.id] = token.content;
  }
  std::vector<uint8_t> flags(source.spellings.size());
  for (const AddedToken &token : source.added) {
    StringRef text = token.content;
    bool isTag =
        text.size() > 2 && ((text.front() == '<' && text.back() == '>') ||
                            (text.front() == '[' && text.back() == ']'));
    bool isControl =
        token.isSpecial ||
        (isTag && (text.starts_with("<|") || chatTemplate.contains(text)));
    flags[token.id] = token.flags | (isControl ? kControl : 0);
  }
  for (int32_t id : silent)
    if (size_t(id) < flags.size())
      flags[id] |= kSilent;
  return flags;
}

static Error addSteps(TableWriter &writer, const Steps &sources,
                      std::vector<Step> &steps) {
  for (const StepSource &source : sources) {
    Step &step = steps.emplace_back(Step{source.kind, source.flags});
    step.text = writer.addText(source.text);
    if (source.kind == Step::Map || source.kind == Step::MapClusters) {
      QFUSE_ASSIGN(step.mapping, writer.addMapping(source.replacements));
    }
    if (source.kind == Step::OrderMarks) {
      TableWriter::Entries classes;
      for (const auto &[mark, own] : getCodeMap("combining"))
        classes.emplace_back(toUtf8(mark), own.front());
      QFUSE_ASSIGN(step.trie, writer.addTrie(std::move(classes)));
      std::vector<Merge> pairs;
      for (const auto &[whole, parts] :
           source.composes ? getCodeMap("composed") : CodeMap())
        pairs.push_back({parts[0], parts[1], 1, whole});
      step.merges = writer.addMerges(pairs);
    } else if (source.kind != Step::Map && source.kind != Step::Prepend) {
      QFUSE_ASSIGN(step.pattern, addDfa(writer, source.pattern));
    }
  }
  return Error::success();
}

/// Added tokens are cut from the text as it came, or once it is normalized. In
/// a prompt all control tokens are cut first, while it is still known who wrote
/// which byte.
static Error addAllSteps(TableWriter &writer, const TokenizerSource &source,
                         ArrayRef<uint8_t> flags) {
  std::vector<Step> steps;
  QFUSE_TRY(addSteps(writer, source.normalizers, steps));
  Table<Step> normalizers = writer.add(steps);
  TableWriter::Entries early, earlyGuarded, late;
  for (const AddedToken &token : source.added) {
    if (!(token.flags & kNormalized) || flags[token.id] & kControl)
      earlyGuarded.emplace_back(token.content, token.id);
    if (!(token.flags & kNormalized)) {
      early.emplace_back(token.content, token.id);
      continue;
    }
    Tables tables = writer.read();
    Tokenizer tokenizer(tables, std::ssize(token.content));
    late.emplace_back(
        token.isNormalForm
            ? token.content
            : toText(tokenizer.normalize(toBytes(token.content), normalizers)),
        token.id);
  }
  Step cut = {Step::CutTokens};
  QFUSE_ASSIGN(cut.trie, writer.addTrie(std::move(early)));
  QFUSE_ASSIGN(cut.guardedTrie, writer.addTrie(std::move(earlyGuarded)));
  steps.insert(steps.begin(), cut);
  if (!late.empty()) {
    QFUSE_ASSIGN(cut.trie, writer.addTrie(std::move(late)));
    cut.guardedTrie = cut.trie;
    steps.push_back(cut);
  }
  QFUSE_TRY(addSteps(writer, source.splitters, steps));
  if (steps.size() > kMaxSteps)
    return fail("it has over {0} steps", kMaxSteps);
  writer.root.tokenizer.steps = writer.add(steps);
  return Error::success();
}

static Expected<WordModel> addModel(TableWriter &writer,
                                    const TokenizerSource &source) {
  WordModel model = source.model;
  model.flags |= source.spellsBytes ? WordModel::kOfBytes : 0;
  bool needsAll = model.kind != WordModel::BytePairs ||
                  model.flags & WordModel::kTakesWholeWords;
  TableWriter::Entries pieces, laterPieces;
  for (const auto &[word, id] : source.ids) {
    if (!needsAll && !word.empty() &&
        stepBack(toBytes(word), std::ssize(word)) > 0)
      continue;
    pieces.emplace_back(
        source.spellsBytes ? readSpelledBytes(word).value_or("") : word, id);
    if (model.kind == WordModel::WordPiece &&
        word.starts_with(source.laterPrefix))
      laterPieces.emplace_back(word.drop_front(source.laterPrefix.size()), id);
  }
  QFUSE_ASSIGN(model.pieces, writer.addTrie(std::move(pieces)));
  QFUSE_ASSIGN(model.laterPieces, writer.addTrie(std::move(laterPieces)));
  model.merges = writer.addMerges(source.merges);
  model.scores = writer.add(source.scores);
  std::vector<int32_t> bytes(source.fallsBackToBytes ? 256 : 0, -1);
  for (auto [id, spelling] : llvm::enumerate(source.spellings))
    if (uint8_t byte = 0;
        !bytes.empty() && spelling.starts_with("<0x") &&
        !StringRef(spelling).substr(3, 2).getAsInteger(16, byte) &&
        spelling == formatv("<0x{0:X-2}>", byte).str())
      bytes[byte] = int32_t(id);
  model.bytes = writer.add(bytes);
  return model;
}

static void addTexts(TableWriter &writer, const TokenizerSource &source) {
  llvm::DenseSet<int32_t> verbatim;
  for (const AddedToken &token : source.added)
    if (source.spellsBytes) // An added token is not spelled byte by byte.
      verbatim.insert(token.id);
  std::vector<Text> texts, firstTexts;
  bool differ = false;
  for (auto [id, spelling] : llvm::enumerate(source.spellings)) {
    std::string text = spelling, first = spelling;
    for (const Decoder &decode : source.decoders) {
      if (verbatim.contains(int32_t(id)))
        break;
      decode(text, /*isFirst=*/false);
      decode(first, /*isFirst=*/true);
    }
    Text own = texts.emplace_back(writer.addText(text));
    auto size = uint32_t(first.size());
    firstTexts.push_back(text.ends_with(first)
                             ? Text{own.offset + own.count - size, size}
                             : writer.addText(first));
    differ |= text != first;
  }
  writer.root.tokenizer.texts = writer.add(texts);
  if (differ)
    writer.root.tokenizer.firstTexts = writer.add(firstTexts);
}

static std::vector<PairItem> framePair(const TokenizerSource &source) {
  std::vector<PairItem> pair;
  auto add = [&](ArrayRef<int32_t> tokens, int32_t type) {
    for (int32_t token : tokens)
      pair.push_back({token, type});
  };
  add(source.before, 0);
  add(PairItem::kFirstText, 0);
  add(source.after, 0);
  if (source.pairsAsRoberta)
    add(source.after, 0);
  add(PairItem::kSecondText, !source.pairsAsRoberta);
  add(source.after, !source.pairsAsRoberta);
  return pair;
}

Error compileTokenizer(TableWriter &writer, TokenizerSource source,
                       const Json &named, StringRef chatTemplate) {
  TokenizerTables &tables = writer.root.tokenizer;
  std::vector<uint8_t> flags = listFlags(source, named, chatTemplate);
  QFUSE_TRY(addAllSteps(writer, source, flags));
  QFUSE_ASSIGN(tables.model, addModel(writer, source));
  addTexts(writer, source);
  tables.flags = writer.add(flags);
  tables.before = writer.add(source.before);
  tables.after = writer.add(source.after);
  writer.root.pair =
      writer.add(source.pair.empty() ? framePair(source) : source.pair);
  tables.spaces = writer.add(CodeSet::find("space")->ranges);
  tables.wordCharacters = writer.add(CodeSet::find("rust word")->ranges);
  return Error::success();
}

} // namespace qfuse::text
