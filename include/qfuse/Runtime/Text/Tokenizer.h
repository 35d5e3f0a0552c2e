//===- Tokenizer.h - From text to tokens ----------------------------------===//

#ifndef QFUSE_RUNTIME_TEXT_TOKENIZER_H
#define QFUSE_RUNTIME_TEXT_TOKENIZER_H

#include "qfuse/Runtime/Text/Tables.h"

namespace qfuse::text {

constexpr int64_t kMaxTextBytes = 256 << 20;

/// Serves for one text. Its arena has any problem.
class Tokenizer {
public:
  /// The bounds on memory and steps are in proportion to the text's `size`.
  Tokenizer(const Tables &tables, int64_t size);

  /// These append to `tokens`. In the first, no text becomes a control token.
  void encodePlain(Bytes text);
  void encodeSpecial(Bytes text);
  /// A control token's spelling counts if `isForeign` is 0 at all of its bytes.
  void encodePrompt(Bytes text, const uint8_t *isForeign);
  /// What the steps, which must not cut, make of the text.
  Bytes normalize(Bytes text, Table<Step> steps);

  Arena arena;
  Vector<int32_t> tokens{arena};

private:
  struct Piece : Bytes {
    Piece cut(int64_t from, int64_t to) const {
      return {slice(from, to), isFirst && from == 0, isContinued && from == 0};
    }

    /// For the flags of a step.
    bool isFirst = false, isContinued = false;
  };
  /// A step, and the text that it makes.
  struct Stage : Step {
    Vector<uint8_t> out;
  };

  // The steps, in Tokenizer.cpp.
  void loadSteps(Table<Step> steps);
  void run(Stage *stage, Piece piece);
  template <typename Use>
  void forEachPart(const Dfa &pattern, Bytes text, Use use);
  bool allows(uint32_t flags, Bytes text, int64_t start, int64_t end) const;
  void cutTokens(Stage &stage, Piece piece);
  void split(Stage &stage, Piece piece);
  Piece trim(const Stage &stage, Piece piece);
  void replace(Stage &stage, Piece &piece);
  void map(Stage &stage, Bytes text);
  void mapClusters(Stage &stage, Bytes text);
  void orderMarks(Stage &stage, Bytes text);

  // The models, in Words.cpp.
  void encodeWord(Bytes word);
  void applyModel(Bytes word);
  bool pushBytes(Bytes text);
  void pushUnknown();
  void pushSymbols(Bytes word);
  void mergePairs(int64_t start);
  void findLikeliest(Bytes word);
  void matchPieces(Bytes word);

  const Tables &tables;
  const WordModel &model;
  Vector<Stage> stages{arena};
  bool isSpecial = false, onlyNormalizes = false;
  const uint8_t *foreign = nullptr;
  Bytes normalized;
  /// Working memory of one step or word at a time.
  Vector<uint32_t> numbers{arena};
  Vector<double> scores{arena};
};

} // namespace qfuse::text

#endif // QFUSE_RUNTIME_TEXT_TOKENIZER_H
