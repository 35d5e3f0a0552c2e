//===- Tokenizer.cpp - The steps from a text to its words -----------------===//

#include "qfuse/Runtime/Text/Tokenizer.h"

namespace qfuse::text {

// Real tokenizers stay far below these. Without them, a pattern such as `a+b`
// would take quadratic time.
Tokenizer::Tokenizer(const Tables &tables, int64_t size)
    : arena((1 << 20) + 2048 * size, (1 << 20) + 2048 * size), tables(tables),
      model(tables.root.tokenizer.model) {}

void Tokenizer::loadSteps(Table<Step> steps) {
  View<Step> listed = tables.view(steps);
  stages.size = 0;
  if (listed.count > kMaxSteps || !stages.reserve(listed.count))
    return (void)arena.fail("it has too many steps");
  for (uint32_t index = 0; index < listed.count; ++index)
    stages.push({listed[index], Vector<uint8_t>(arena)});
}

void Tokenizer::encodePrompt(Bytes text, const uint8_t *isForeign) {
  foreign = isForeign;
  loadSteps(tables.root.tokenizer.steps);
  run(stages.begin(), {text, /*isFirst=*/true});
}

void Tokenizer::encodePlain(Bytes text) { encodePrompt(text, nullptr); }

void Tokenizer::encodeSpecial(Bytes text) {
  isSpecial = true;
  encodePlain(text);
}

Bytes Tokenizer::normalize(Bytes text, Table<Step> steps) {
  onlyNormalizes = true;
  loadSteps(steps);
  run(stages.begin(), {text, /*isFirst=*/true});
  return normalized;
}

void Tokenizer::run(Stage *stage, Piece piece) {
  for (; piece.size > 0 && arena.spend(piece.size); ++stage) {
    if (stage == stages.end())
      return onlyNormalizes ? void(normalized = piece) : encodeWord(piece);
    Bytes text = tables.read(stage->text);
    if ((stage->flags & Step::kOnlyFirst && !piece.isFirst) ||
        (stage->flags & Step::kUnlessContinued && piece.isContinued) ||
        (stage->flags & Step::kUnlessPresent && piece.startsWith(text)))
      continue;
    stage->out.size = 0;
    switch (stage->kind) {
    case Step::CutTokens:
      return cutTokens(*stage, piece);
    case Step::TrimStart:
    case Step::TrimEnd:
      piece = trim(*stage, piece);
      continue;
    case Step::Replace:
    case Step::Surround:
      replace(*stage, piece);
      break;
    case Step::Prepend:
      stage->out.append(text.data, text.size);
      stage->out.append(piece.data, piece.size);
      break;
    case Step::Map:
      map(*stage, piece);
      break;
    case Step::MapClusters:
      mapClusters(*stage, piece);
      break;
    case Step::OrderMarks:
      orderMarks(*stage, piece);
      break;
    default:
      return split(*stage, piece);
    }
    static_cast<Bytes &>(piece) = Bytes::of(stage->out);
  }
}

/// Calls `use(start, end, isMatch)` for each match, and for each gap.
template <typename Use>
void Tokenizer::forEachPart(const Dfa &pattern, Bytes text, Use use) {
  View<uint16_t> blocks = tables.view(pattern.blocks),
                 moves = tables.view(pattern.moves);
  View<uint8_t> classes = tables.view(pattern.classes);
  int64_t gap = 0;
  for (int64_t start = 0; start < text.size;) {
    int64_t at = start, end = start;
    for (uint32_t state = Dfa::kStart; state != 0;) {
      int64_t before = at;
      uint32_t own = Dfa::kEndClass;
      if (at < text.size) {
        uint32_t code = readCharacter(text, at);
        own = classes[blocks[code / Dfa::kBlockSize] * Dfa::kBlockSize +
                      code % Dfa::kBlockSize];
      }
      uint32_t move = moves[state * pattern.classCount + own];
      end = move % 2 ? before : end;
      state = at == before ? 0 : move / 2;
    }
    if (!arena.spend(at - start))
      return;
    if (end == start) {
      readCharacter(text, start);
      continue;
    }
    if (gap < start)
      use(gap, start, false);
    use(start, end, true);
    gap = start = end;
  }
  if (gap < text.size)
    use(gap, text.size, false);
}

/// Whether a token with these flags may be cut from there.
bool Tokenizer::allows(uint32_t flags, Bytes text, int64_t start,
                       int64_t end) const {
  auto isWord = [&](int64_t at) {
    return tables.contains(tables.root.tokenizer.wordCharacters,
                           readCharacter(text, at));
  };
  return !(flags & kSingleWord) ||
         ((start == 0 || !isWord(stepBack(text, start))) &&
          (end == text.size || !isWord(end)));
}

void Tokenizer::cutTokens(Stage &stage, Piece piece) {
  const TokenizerTables &own = tables.root.tokenizer;
  const Trie &trie = isSpecial ? stage.trie : stage.guardedTrie;
  // Only the first step sees the text as it came.
  const uint8_t *marks = &stage == stages.begin() ? foreign : nullptr;
  auto isSpace = [&](int64_t at) {
    return tables.contains(own.spaces, readCharacter(piece, at));
  };
  int64_t gap = 0;
  bool isContinued = piece.isContinued;
  auto handOn = [&](int64_t end) {
    Piece part = piece.cut(gap, end);
    part.isContinued = isContinued;
    run(&stage + 1, part);
  };
  for (int64_t at = 0; at < piece.size;) {
    auto [size, token] = tables.findLongest(trie, piece.from(at));
    int64_t start = at, end = at + size;
    at += size > 0 ? size : 1;
    if (size == 0)
      continue;
    uint32_t flags = tables.view(own.flags)[token];
    bool isBarred = !isSpecial && flags & kControl && !marks;
    for (int64_t byte = start; marks && flags & kControl && byte < end; ++byte)
      isBarred |= marks[byte];
    if (isBarred || !allows(flags, piece, start, end))
      continue;
    while (flags & kStripsLeft && start > gap &&
           isSpace(stepBack(piece, start)))
      start = stepBack(piece, start);
    while (flags & kStripsRight && end < piece.size && isSpace(end) &&
           arena.spend(1))
      readCharacter(piece, end);
    if (gap < start)
      handOn(start);
    tokens.push(int32_t(token));
    gap = end;
    isContinued = marks && flags & kNormalized;
  }
  handOn(piece.size);
}

void Tokenizer::split(Stage &stage, Piece piece) {
  int64_t held = 0;
  bool wasMatch = false;
  auto handOn = [&](int64_t end) {
    if (stage.kind != Step::SplitRemoving || !wasMatch)
      run(&stage + 1, piece.cut(held, end));
    held = end;
  };
  forEachPart(stage.pattern, piece, [&](int64_t start, int64_t, bool isMatch) {
    isMatch ^= (stage.flags & Step::kInverts) != 0;
    bool joins =
        stage.kind == Step::SplitJoiningPrevious ? isMatch && !wasMatch
        : stage.kind == Step::SplitJoiningNext
            ? wasMatch && !isMatch
            : stage.kind == Step::SplitJoiningMatches && isMatch == wasMatch;
    if (!joins && start > 0)
      handOn(start);
    wasMatch = isMatch;
  });
  handOn(piece.size);
}

Tokenizer::Piece Tokenizer::trim(const Stage &stage, Piece piece) {
  int64_t from = 0, to = piece.size;
  forEachPart(stage.pattern, piece,
              [&](int64_t start, int64_t end, bool isMatch) {
                if (isMatch && stage.kind == Step::TrimStart && start == 0)
                  from = end;
                if (isMatch && stage.kind == Step::TrimEnd && end == piece.size)
                  to = start;
              });
  bool moves = from > 0 && stage.flags & Step::kMovesStart;
  return {piece.slice(from, to), piece.isFirst && !moves, piece.isContinued};
}

void Tokenizer::replace(Stage &stage, Piece &piece) {
  Bytes text = tables.read(stage.text);
  forEachPart(stage.pattern, piece,
              [&](int64_t start, int64_t end, bool isMatch) {
                if (isMatch)
                  stage.out.append(text.data, text.size);
                if (!isMatch || stage.kind == Step::Surround)
                  stage.out.append(piece.data + start, end - start);
                if (isMatch && stage.kind == Step::Surround)
                  stage.out.append(text.data, text.size);
                // `tokenizers` places a replacement at the last character of
                // its match.
                if (isMatch && start == 0 && stage.flags & Step::kMovesStart &&
                    (text.size == 0 || stepBack(piece, end) > 0))
                  piece.isFirst = false;
              });
}

void Tokenizer::map(Stage &stage, Bytes text) {
  stage.out.reserve(text.size);
  for (int64_t at = 0; at < text.size;) {
    auto [size, value] = tables.findLongest(stage.mapping.keys, text.from(at));
    if (size == 0) {
      stage.out.push(text.data[at++]);
      continue;
    }
    Bytes mapped = tables.readMapped(stage.mapping, value);
    stage.out.append(mapped.data, mapped.size);
    at += size;
  }
}

void Tokenizer::mapClusters(Stage &stage, Bytes text) {
  constexpr int64_t kLongestCluster = 5;
  auto mapWhole = [&](Bytes part) {
    bool isFound = false;
    tables.forEachKey(stage.mapping.keys, part, [&](int64_t, uint32_t value) {
      Bytes mapped = tables.readMapped(stage.mapping, value);
      stage.out.append(mapped.data, isFound ? 0 : mapped.size);
      isFound = true;
    });
    return isFound;
  };
  stage.out.reserve(text.size);
  forEachPart(stage.pattern, text, [&](int64_t start, int64_t end, bool) {
    if (end - start <= kLongestCluster && mapWhole(text.slice(start, end)))
      return;
    for (int64_t at = start; at < end; start = at) {
      readCharacter(text, at);
      if (!mapWhole(text.slice(start, at)))
        while (start < at)
          stage.out.push(text.data[start++]);
    }
  });
}

/// 0 if the two do not compose.
static uint32_t compose(View<Merge> pairs, uint32_t left, uint32_t right) {
  using namespace hangul;
  if (left - kLead < kLeads && right - kVowel < kVowels)
    return kSyllable + ((left - kLead) * kVowels + right - kVowel) * kTails;
  if (left - kSyllable < kLeads * kVowels * kTails &&
      (left - kSyllable) % kTails == 0 && right - kTail - 1 < kTails - 1)
    return left + right - kTail;
  return right < 0x80 ? 0 : findMerge(pairs, left, right).result;
}

void Tokenizer::orderMarks(Stage &stage, Bytes text) {
  // Each number has a character, and above it that one's combining class.
  constexpr uint32_t kShift = 24, kCode = (1 << kShift) - 1, kNoClass = 256;
  auto read = [&](int64_t &at) {
    uint32_t own = tables.findLongest(stage.trie, text.from(at)).value;
    return own << kShift | readCharacter(text, at);
  };
  numbers.size = 0;
  for (int64_t at = 0; at < text.size && !arena.problem;) {
    int64_t start = at;
    uint32_t first = read(at);
    if (first <= kCode) {
      numbers.push(first);
      continue;
    }
    // One pass for each class keeps a long run of marks linear.
    for (uint32_t wanted = 0, next = 0; wanted < kNoClass; wanted = next) {
      next = kNoClass;
      at = start;
      for (int64_t after = at; after < text.size; at = after) {
        uint32_t mark = read(after), own = mark >> kShift;
        if (own == 0)
          break;
        if (own == wanted)
          numbers.push(mark);
        next = wanted < own && own < next ? own : next;
      }
    }
  }

  View<Merge> pairs = tables.view(stage.merges);
  int64_t kept = 0, starter = -1;
  for (uint32_t number : numbers) {
    uint32_t own = number >> kShift, joined = 0;
    if (pairs.count > 0 && starter >= 0 &&
        (starter == kept - 1 || numbers[kept - 1] >> kShift < own))
      joined = compose(pairs, numbers[starter], number & kCode);
    if (joined != 0) {
      numbers[starter] = joined;
      continue;
    }
    starter = own == 0 ? kept : starter;
    numbers[kept++] = number;
  }
  for (int64_t index = 0; index < kept; ++index)
    appendCharacter(stage.out, numbers[index] & kCode);
}

} // namespace qfuse::text
