//===- Dfa.cpp - From a pattern to its automaton --------------------------===//
//
// A state lists the pattern's live nodes in the order in which backtracking
// would try them. A match drops all after it, so the first alternative wins.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Text/Pattern.h"

#include "llvm/ADT/BitVector.h"

#include <map>
#include <set>

namespace qfuse::text {

using Threads = std::vector<int32_t>;

/// Groups the characters that no set tells apart, and returns one of each
/// class. The end of the text is a class of its own.
static Expected<std::vector<uint32_t>>
addClasses(TableWriter &writer, const Pattern &pattern, Dfa &dfa) {
  std::set<uint32_t> ends = {kCodeCount};
  for (const CodeSet &set : pattern.sets)
    for (Range range : set.ranges)
      ends.insert({range.first, range.last + 1});
  ends.erase(0);
  std::vector<uint32_t> members = {kCodeCount};
  std::map<std::vector<bool>, uint8_t> numbers;
  std::string all;
  for (uint32_t end : ends) {
    std::vector<bool> signature;
    signature.reserve(pattern.sets.size());
    for (const CodeSet &set : pattern.sets)
      signature.push_back(set.contains(end - 1));
    auto [number, isNew] = numbers.try_emplace(signature, members.size());
    if (isNew)
      members.push_back(end - 1);
    all.resize(end, char(number->second));
  }
  if (members.size() > 256)
    return fail("a pattern tells over 255 classes of characters apart");

  std::map<StringRef, uint16_t> places;
  std::vector<uint16_t> blocks;
  std::string classes;
  for (uint32_t first = 0; first < kCodeCount; first += Dfa::kBlockSize) {
    StringRef block = StringRef(all).substr(first, Dfa::kBlockSize);
    auto [place, isNew] = places.try_emplace(block, places.size());
    classes += isNew ? block : "";
    blocks.push_back(place->second);
  }
  dfa = {writer.add(blocks),
         writer.addText(classes),
         {},
         uint32_t(members.size())};
  return members;
}

/// The threads after `code`, and whether a match ends before it.
static std::pair<Threads, bool> advance(const Pattern &pattern,
                                        const Threads &threads, uint32_t code) {
  using Node = Pattern::Node;
  Threads next, pending(threads.rbegin(), threads.rend());
  llvm::BitVector isSeen(pattern.nodes.size());
  while (!pending.empty()) {
    int32_t place = pending.back();
    pending.pop_back();
    if (place == std::ssize(pattern.nodes))
      return {next, true};
    if (isSeen[place])
      continue;
    isSeen.set(place);
    const Node &node = pattern.nodes[place];
    if (node.kind == Node::Fork)
      pending.insert(pending.end(), {place + node.second, place + node.first});
    else if (node.kind == Node::NeedMore
                 ? code < kCodeCount
                 : pattern.sets[node.first].contains(code) ==
                       (node.kind == Node::Take))
      (node.kind == Node::Take ? next : pending).push_back(place + 1);
  }
  return {next, false};
}

Expected<Dfa> addDfa(TableWriter &writer, StringRef source) {
  constexpr size_t kMaxMoves = 1 << 16;
  QFUSE_ASSIGN(Pattern pattern, Pattern::parse(source));
  Dfa dfa;
  QFUSE_ASSIGN(std::vector<uint32_t> members, addClasses(writer, pattern, dfa));
  std::vector<Threads> states = {{}, {0}};
  std::map<Threads, uint16_t> numbers = {{states[0], 0},
                                         {states[1], Dfa::kStart}};
  std::vector<uint16_t> moves;
  for (size_t state = 0; state < states.size(); ++state) {
    for (uint32_t code : members) {
      auto [next, matches] = advance(pattern, states[state], code);
      auto [number, isNew] = numbers.try_emplace(next, states.size());
      if (isNew)
        states.push_back(std::move(next));
      moves.push_back(2 * number->second + matches);
    }
    if (states.size() * members.size() >= kMaxMoves)
      return fail("the pattern '{0}' has too many states",
                  source.take_front(400));
  }
  dfa.moves = writer.add(moves);
  return dfa;
}

} // namespace qfuse::text
