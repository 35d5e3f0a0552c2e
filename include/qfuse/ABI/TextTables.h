//===- TextTables.h - A tokenizer and a template, as tables ---------------===//
//
// They follow the weights in a .qfw, and have no part in its fingerprint. So
// one object serves fine-tunes with other tokenizers and templates.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_ABI_TEXTTABLES_H
#define QFUSE_ABI_TEXTTABLES_H

#include <stdint.h> // NOLINT(modernize-deprecated-headers): freestanding.

namespace qfuse::text {

/// So many elements, from so many bytes after the start of the `Root`.
template <typename T>
struct Table {
  uint32_t offset, count;
};
using Text = Table<uint8_t>;

/// Code points. A set of them is a table of rising ranges.
struct Range {
  uint32_t first, last;
};

/// Finds the match that a backtracking engine would. A move looks at the
/// character after the match so far, which is all that a lookahead may see.
struct Dfa {
  static constexpr uint32_t kBlockSize = 256, kEndClass = 0, kStart = 1;

  /// For each block of code points, its place among the blocks of `classes`.
  Table<uint16_t> blocks;
  Table<uint8_t> classes;
  /// By state and class: twice the next state, or 0 for none, plus 1 if a match
  /// ends before this character.
  Table<uint16_t> moves;
  uint32_t classCount;
};

/// A double array over bytes. A node's child by a byte lies so far after the
/// node's base. No two nodes with children share a base, so the label tells
/// whose child it is.
struct Trie {
  struct Node {
    /// The base is 0 for a leaf.
    uint32_t label : 8, base : 24;
    /// One more than the key's value; 0 where no key ends.
    uint32_t value;
  };
  Table<Node> nodes;
  uint32_t rootBase;
};

/// An entry of a hash table with linear probing, whose size is a power of two.
/// It joins two tokens, or two characters.
struct Merge {
  static uint32_t hash(uint32_t left, uint32_t right) {
    return uint32_t((uint64_t(left) << 32 | right) * 0x9E3779B97F4A7C15 >> 32);
  }

  uint32_t left, right;
  /// The lowest is merged first; 0 marks a free entry.
  uint32_t rank;
  uint32_t result;
};

/// Replaces the longest key of `keys`. Its value is the place in `texts` of a
/// string that a zero ends.
struct Mapping {
  Trie keys;
  Text texts;
};

/// Normalizers and pre-tokenizers are a list of these. Each takes a piece of
/// the text, and hands one or more to the next. The last hands over words.
struct Step {
  enum Kind : uint32_t { // NOLINT(performance-enum-size): leaves no padding.
    /// Cuts out the added tokens in `trie`, or where only the template's text
    /// may spell control tokens, those in `guardedTrie`.
    CutTokens,
    /// Puts `text` in the place of each match.
    Replace,
    /// Puts `text` before and after each match.
    Surround,
    /// Remove a match at that end.
    TrimStart,
    TrimEnd,
    Prepend,
    Map,
    /// As `tokenizers` applies SentencePiece's rules: the shortest key replaces
    /// all of a match that has under 6 bytes.
    MapClusters,
    /// Sorts marks by their combining classes in `trie`, and composes by any
    /// `merges`.
    OrderMarks,
    /// These cut at matches, and differ in what becomes of a match.
    SplitRemoving,
    SplitIsolating,
    SplitJoiningPrevious,
    SplitJoiningNext,
    SplitJoiningMatches,
  };
  enum Flag : uint8_t {
    /// The step is only for a piece that starts the whole text.
    kOnlyFirst = 1,
    /// It is not for what follows a control token that is itself normalized.
    kUnlessContinued = 2,
    /// It is not for a piece that starts with `text`.
    kUnlessPresent = 4,
    /// What the pattern does not match counts as the matches.
    kInverts = 8,
    /// A piece whose first character it removes no longer starts the text.
    kMovesStart = 16,
  };

  Kind kind;
  uint32_t flags;
  Dfa pattern;
  Text text;
  Mapping mapping;
  Trie trie, guardedTrie;
  Table<Merge> merges;
};
constexpr uint32_t kMaxSteps = 64;

enum TokenFlag : uint8_t {
  /// Plain text never becomes this token.
  kControl = 1,
  /// An answer does not show it: BOS, EOS and padding.
  kSilent = 2,
  /// These four are those of `tokenizers`' added tokens.
  kStripsLeft = 4,
  kStripsRight = 8,
  kSingleWord = 16,
  kNormalized = 32,
};

/// How a word becomes tokens.
struct WordModel {
  enum Kind : uint32_t { // NOLINT(performance-enum-size): leaves no padding.
    BytePairs,
    Unigram,
    WordPiece,
    WholeWords
  };
  enum Flag : uint8_t {
    /// Pairs start from single bytes, and not from characters.
    kOfBytes = 1,
    /// A word that is a token skips the merges.
    kTakesWholeWords = 2,
    kFusesUnknown = 4,
    /// Scores add up in f32, as in SentencePiece's own library.
    kRoundsScores = 8,
  };

  Kind kind;
  uint32_t flags;
  /// The second has WordPiece's pieces that go on with a word.
  Trie pieces, laterPieces;
  Table<Merge> merges;
  Table<double> scores;
  double unknownScore;
  /// The token of each byte, or -1. It is empty without a fallback to bytes.
  Table<int32_t> bytes;
  /// -1 for none.
  int32_t unknown;
  /// In characters, for WordPiece.
  uint32_t longestWord;
};

struct TokenizerTables {
  /// Why there is no tokenizer; empty if there is one. A zero ends it.
  Text problem;
  Table<Step> steps;
  WordModel model;
  /// Each token's TokenFlag bits, and its bytes. `firstTexts` has those at the
  /// start of a text, or is empty if they are the same.
  Table<uint8_t> flags;
  Table<Text> texts, firstTexts;
  /// The tokens around a whole text, such as its BOS.
  Table<int32_t> before, after;
  /// For the flags of added tokens.
  Table<Range> spaces, wordCharacters;
};

struct Instruction;

struct TemplateTables {
  /// As the tokenizer's.
  Text problem;
  Table<Instruction> code;
  /// A JSON list, which holds the names too; and a JSON object with the
  /// variables that the checkpoint gives, such as `bos_token`.
  Text constants, variables;
  /// What Python's strings know of characters. Only a template that changes
  /// case has more than `printable`.
  Table<Range> printable, cased, caseIgnorable;
  Mapping lower, upper, title;
};

/// What the compiler has learnt by running the template. A zero ends each text
/// that is not empty.
struct ChatTables {
  enum Role : uint8_t { kSystem = 1, kUser = 2, kAssistant = 4 };

  /// The roles whose content must be a list of typed parts, and those whose
  /// messages do not reach the prompt.
  uint32_t typedRoles, lostRoles;
  Text thoughtStart, thoughtEnd;
  Table<Text> stopStrings;
};

/// As a `qfuse_bias`.
struct Bias {
  int32_t token;
  float amount;
  int32_t isOnlyFirst;
};

/// What the checkpoint asks of generation.
struct SamplingTables {
  float temperature, topP, minP, repetitionPenalty;
  /// `maxTokens` is 0 where it gives none.
  int32_t topK, minTokens, maxTokens;
  Table<Bias> biases;
  Table<int32_t> stopTokens;
};

/// One part of a pair of texts, as a reranker takes it.
struct PairItem {
  static constexpr int32_t kFirstText = -1, kSecondText = -2;

  int32_t token, type;
};

struct Root {
  TokenizerTables tokenizer;
  TemplateTables chatTemplate;
  ChatTables chat;
  SamplingTables sampling;
  /// Earlier files lack it, but none of those is an encoder's.
  Table<PairItem> pair;
};

/// Precedes the `Root`. The tables' size is a multiple of 32, for the checksum.
struct TablesHeader {
  char magic[8];
  uint64_t bytes, checksum;
};
constexpr char kTablesMagic[8] = {'q', 'f', 't', 'e', 'x', 't', '0', '1'};
constexpr uint64_t kMaxTablesBytes = 1 << 30;

} // namespace qfuse::text

#endif // QFUSE_ABI_TEXTTABLES_H
