//===- Parts.cpp - What several kinds of tokenizer share ------------------===//

#include "qfuse/Text/Source.h"

#include "llvm/ADT/StringExtras.h"

namespace qfuse::text {

void TokenizerSource::addWord(StringRef word, int32_t id) {
  spellings.resize(std::max<size_t>(spellings.size(), id + 1));
  spellings[id] = word;
  ids[word] = id;
}

int32_t TokenizerSource::findId(StringRef spelling) const {
  for (const AddedToken &token : added)
    if (token.content == spelling)
      return token.id;
  auto found = ids.find(spelling);
  return found == ids.end() ? -1 : found->second;
}

Error addMerge(TokenizerSource &source, StringRef left, StringRef right) {
  SmallVector<uint32_t, 3> ids;
  for (const std::string &word :
       {left.str(), right.str(), (left + right).str()}) {
    auto found = source.ids.find(word);
    if (found == source.ids.end())
      return fail("the merge of '{0}' and '{1}' needs '{2}', which is no token",
                  left, right, word);
    ids.push_back(found->second);
  }
  source.merges.push_back(
      {ids[0], ids[1], uint32_t(source.merges.size() + 1), ids[2]});
  return Error::success();
}

std::string matchWords(StringRef letters, int digits) {
  return (R"((?i:'(?:[stmd]|re|ve|ll))|[^\r\n\p{L}\p{N}]?[)" + letters +
          R"(]+|\p{N}{1,)" + Twine(digits) + R"(}| ?[^\s)" + letters +
          R"(\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)")
      .str();
}

/// Printable bytes stand for themselves, and the others follow Latin-1 in turn.
ArrayRef<std::string> getByteSpellings() {
  static const std::vector<std::string> kSpellings = [] {
    std::vector<std::string> spellings;
    for (uint32_t byte = 0, next = 256; byte < 256; ++byte) {
      bool isPrintable =
          (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      spellings.push_back(toUtf8(isPrintable ? byte : next++));
    }
    return spellings;
  }();
  return kSpellings;
}

std::optional<std::string> readSpelledBytes(StringRef spelling) {
  static const auto kBytes = [] {
    llvm::DenseMap<uint32_t, char> bytes;
    for (auto [byte, own] : llvm::enumerate(getByteSpellings()))
      bytes[toCodes(own).front()] = char(byte);
    return bytes;
  }();
  std::string bytes;
  for (int64_t at = 0; at < std::ssize(spelling);) {
    auto found = kBytes.find(readCharacter(toBytes(spelling), at));
    if (found == kBytes.end())
      return std::nullopt;
    bytes += found->second;
  }
  return bytes;
}

void replaceAll(std::string &text, StringRef old, StringRef fresh) {
  if (!old.empty() && StringRef(text).contains(old))
    text = llvm::join(llvm::to_vector(llvm::split(text, old)), fresh);
}

void addNormalForm(Steps &steps, StringRef form) {
  using namespace hangul;
  Replacements parts = form.contains('K')
                           ? getReplacements({"compatible", "canonical"})
                           : getReplacements({"canonical"});
  // A syllable that would be composed again may as well stay whole.
  bool composes = form.ends_with("C");
  for (uint32_t index = 0; !composes && index < kLeads * kVowels * kTails;
       ++index) {
    uint32_t tail = index % kTails;
    uint32_t letters[] = {kLead + index / kTails / kVowels,
                          kVowel + index / kTails % kVowels, kTail + tail};
    parts.emplace_back(toUtf8(kSyllable + index),
                       toUtf8(ArrayRef(letters, tail == 0 ? 2 : 3)));
  }
  steps.push_back({.kind = Step::Map, .replacements = std::move(parts)});
  steps.push_back({.kind = Step::OrderMarks, .composes = composes});
}

void addBertNormalizer(Steps &steps, bool cleans, bool spacesChinese,
                       bool stripsAccents, bool lowers) {
  if (cleans) {
    steps.push_back(
        {Step::Replace, R"(\p{bert control})", "", Step::kMovesStart});
    steps.push_back({Step::Replace, R"([^\S ])", " "});
  }
  if (spacesChinese)
    steps.push_back(
        {Step::Surround,
         R"([\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFAFF\x{20000}-\x{2A6DF})"
         R"(\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}])",
         " "});
  if (stripsAccents) {
    addNormalForm(steps, "NFD");
    steps.push_back(
        {Step::Replace, R"(\p{bert accent})", "", Step::kMovesStart});
  }
  if (lowers)
    steps.push_back(
        {.kind = Step::Map, .replacements = getReplacements({"lower"})});
}

void addBertSplitter(Steps &steps) {
  steps.push_back({Step::SplitRemoving, R"(\s)"});
  steps.push_back({Step::SplitIsolating, R"(\p{bert punctuation})"});
}

Decoder makeByteDecoder() {
  return [](std::string &spelling, bool) {
    spelling = readSpelledBytes(spelling).value_or(spelling);
  };
}

Decoder makeFallbackDecoder() {
  return [](std::string &spelling, bool) {
    StringRef digits = spelling;
    if (uint8_t byte = 0; digits.size() == 6 && digits.consume_front("<0x") &&
                          digits.consume_back(">") &&
                          !digits.getAsInteger(16, byte))
      spelling.assign(1, char(byte));
  };
}

Decoder makeWordPieceDecoder(const std::string &prefix, bool cleansUp) {
  return [=](std::string &spelling, bool isFirst) {
    if (!isFirst)
      spelling = spelling.starts_with(prefix) ? spelling.substr(prefix.size())
                                              : " " + spelling;
    if (!cleansUp)
      return;
    for (StringRef end :
         {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"})
      replaceAll(spelling, end, end.trim());
    replaceAll(spelling, " do not", " don't");
  };
}

} // namespace qfuse::text
