//===- Words.cpp - Byte pairs, Unigram and WordPiece ----------------------===//

#include "qfuse/Runtime/Text/Tokenizer.h"

namespace qfuse::text {

void Tokenizer::encodeWord(Bytes word) {
  int64_t start = tokens.size;
  applyModel(word);
  if (isSpecial)
    return;
  // A control token may be one of the model's own pieces too. Plain text then
  // gets its spelling, letter by letter.
  const TokenizerTables &own = tables.root.tokenizer;
  auto isControl = [&](int32_t token) {
    return tables.view(own.flags)[token] & kControl && token != model.unknown;
  };
  while (start < tokens.size && !isControl(tokens[start]))
    ++start;
  int64_t end = tokens.size;
  for (int64_t index = start; index < end; ++index) {
    int32_t token = tokens[index];
    if (!isControl(token)) {
      tokens.push(token);
      continue;
    }
    Bytes spelling = tables.read(tables.view(
        own.firstTexts.count > 0 ? own.firstTexts : own.texts)[token]);
    for (int64_t at = 0, next = 0; at < spelling.size && arena.spend(1);
         at = next) {
      readCharacter(spelling, next);
      applyModel(spelling.slice(at, next));
    }
  }
  tokens.erase(start, end);
}

void Tokenizer::applyModel(Bytes word) {
  if (model.kind == WordModel::Unigram)
    return findLikeliest(word);
  if (model.kind == WordModel::WordPiece)
    return matchPieces(word);
  if (model.flags & WordModel::kTakesWholeWords)
    if (auto [size, token] = tables.findLongest(model.pieces, word);
        size == word.size)
      return tokens.push(int32_t(token));
  if (model.kind == WordModel::WholeWords)
    return pushUnknown();
  int64_t start = tokens.size;
  pushSymbols(word);
  mergePairs(start);
}

/// Unless one of the bytes has no token.
bool Tokenizer::pushBytes(Bytes text) {
  View<int32_t> bytes = tables.view(model.bytes);
  for (int64_t at = 0; at < text.size; ++at)
    if (bytes.count == 0 || bytes[text.data[at]] < 0)
      return false;
  for (int64_t at = 0; at < text.size; ++at)
    tokens.push(bytes[text.data[at]]);
  return true;
}

void Tokenizer::pushUnknown() {
  if (model.unknown < 0)
    arena.fail("the vocabulary lacks a character, and has no unknown token");
  tokens.push(model.unknown);
}

void Tokenizer::pushSymbols(Bytes word) {
  // `tokenizers` holds an unknown token back while bytes stand in for others.
  bool owesUnknown = false;
  for (int64_t at = 0, next = 0; at < word.size; at = next) {
    if (model.flags & WordModel::kOfBytes)
      ++next;
    else
      readCharacter(word, next);
    Bytes symbol = word.slice(at, next);
    auto [size, token] = tables.findLongest(model.pieces, symbol);
    bool isKnown = size == symbol.size;
    if (!isKnown && pushBytes(symbol))
      continue;
    if (owesUnknown && (isKnown || !(model.flags & WordModel::kFusesUnknown)))
      pushUnknown();
    owesUnknown = !isKnown && model.unknown >= 0;
    if (isKnown)
      tokens.push(int32_t(token));
  }
  if (owesUnknown)
    pushUnknown();
}

namespace {
/// Finds the first of the lowest ranks. Each level has the lowest of each 8 in
/// the one below. Unlike a heap, it reads only near where it last wrote, so a
/// word of megabytes stays in the cache.
struct Tournament {
  static constexpr uint32_t kFan = 8, kNone = UINT32_MAX;
  static constexpr int kMaxLevels = 12;

  /// Returns how many numbers it needs.
  uint32_t layOut(uint32_t count) {
    uint32_t total = 0;
    do {
      starts[levels++] = total;
      count = (count + kFan - 1) / kFan;
      total += count * kFan;
    } while (count > 1);
    return total;
  }
  static uint32_t findLowest(const uint32_t *group) {
    uint32_t lowest = kNone;
#pragma unroll
    for (uint32_t index = 0; index < kFan; ++index)
      lowest = group[index] < lowest ? group[index] : lowest;
    return lowest;
  }
  void set(uint32_t place, uint32_t rank) {
    for (int level = 0; ranks[starts[level] + place] != rank; place /= kFan) {
      ranks[starts[level] + place] = rank;
      rank = findLowest(ranks + starts[level] + place / kFan * kFan);
      if (++level == levels)
        return;
    }
  }
  /// kNone if no rank is left.
  uint32_t findFirst() const {
    uint32_t lowest = findLowest(ranks + starts[levels - 1]), place = 0;
    if (lowest == kNone)
      return kNone;
    for (int level = levels - 1; level >= 0; --level)
      for (place *= kFan; ranks[starts[level] + place] != lowest;)
        ++place;
    return place;
  }

  uint32_t *ranks = nullptr, starts[kMaxLevels] = {};
  int levels = 0;
};
} // namespace

/// Merges the tokens from `start` on.
void Tokenizer::mergePairs(int64_t start) {
  auto count = uint32_t(tokens.size - start);
  if (count < 2)
    return;
  Tournament tournament;
  uint32_t rankCount = tournament.layOut(count);
  if (!numbers.resize(3 * int64_t(count) + rankCount))
    return;
  int32_t *symbols = tokens.data + start;
  uint32_t *next = numbers.data, *previous = next + count,
           *results = previous + count;
  tournament.ranks = results + count;
  __builtin_memset(tournament.ranks, 0xFF, rankCount * sizeof(uint32_t));
  View<Merge> merges = tables.view(model.merges);
  auto rate = [&](uint32_t left) {
    Merge merge = {};
    if (next[left] < count)
      merge = findMerge(merges, symbols[left], symbols[next[left]]);
    results[left] = merge.result;
    tournament.set(left, merge.rank - 1); // No merge becomes kNone.
  };
  for (uint32_t index = 0; index < count; ++index) {
    next[index] = index + 1;
    previous[index] = index - 1;
    rate(index);
  }
  for (uint32_t left; (left = tournament.findFirst()) != Tournament::kNone;) {
    uint32_t right = next[left];
    symbols[left] = int32_t(results[left]);
    next[left] = next[right];
    if (next[left] < count)
      previous[next[left]] = left;
    tournament.set(right, Tournament::kNone);
    rate(left);
    if (left > 0)
      rate(previous[left]);
  }
  tokens.size = start;
  for (uint32_t index = 0; index < count; index = next[index])
    tokens[tokens.size++] = symbols[index];
}

/// Viterbi's algorithm.
void Tokenizer::findLikeliest(Bytes word) {
  // By the end of the best path so far: its last token, and that one's size.
  if (!numbers.resize(2 * (word.size + 1)) || !scores.resize(word.size + 1))
    return;
  uint32_t *sizes = numbers.data, *last = sizes + word.size + 1;
  __builtin_memset(sizes, 0, (word.size + 1) * sizeof(uint32_t));
  scores[0] = 0;
  View<double> own = tables.view(model.scores);
  for (int64_t at = 0, next = 0; at < word.size; at = next) {
    auto offer = [&](int64_t size, uint32_t token, double score) {
      score += scores[at];
      if (model.flags & WordModel::kRoundsScores)
        score = float(score);
      if (sizes[at + size] != 0 && !(score > scores[at + size]))
        return;
      scores[at + size] = score;
      sizes[at + size] = size;
      last[at + size] = token;
    };
    readCharacter(word, next);
    bool isKnown = false;
    if (!arena.spend(tables.forEachKey(model.pieces, word.from(at),
                                       [&](int64_t size, uint32_t token) {
                                         offer(size, token, own[token]);
                                         isKnown |= at + size == next;
                                       })))
      return;
    if (!isKnown)
      offer(next - at, model.unknown, model.unknownScore);
  }

  // Turns the path around: each token's size moves to its start.
  uint32_t following = 0;
  for (int64_t at = word.size;; at -= following) {
    uint32_t size = sizes[at];
    sizes[at] = following;
    following = size;
    if (size == 0)
      break;
  }
  auto isUnknown = [&](int64_t at) {
    return at < word.size && int32_t(last[at + sizes[at]]) == model.unknown;
  };
  for (int64_t at = 0, end = 0; at < word.size; at = end) {
    end = at + sizes[at];
    if (!isUnknown(at)) {
      tokens.push(int32_t(last[end]));
      continue;
    }
    while (isUnknown(end))
      end += sizes[end];
    Bytes unknown = word.slice(at, end);
    if (tables.findLongest(model.pieces, unknown).size == unknown.size ||
        !pushBytes(unknown))
      pushUnknown();
  }
}

void Tokenizer::matchPieces(Bytes word) {
  int64_t start = tokens.size, characters = 0, at = 0;
  for (int64_t next = 0; next < word.size; ++characters)
    readCharacter(word, next);
  while (characters <= model.longestWord && at < word.size) {
    auto [size, token] = tables.findLongest(
        at == 0 ? model.pieces : model.laterPieces, word.from(at));
    if (size == 0)
      break;
    tokens.push(int32_t(token));
    at += size;
  }
  if (at == word.size)
    return;
  tokens.size = start;
  pushUnknown();
}

} // namespace qfuse::text
