//===- Destinations.cpp - Where each layer goes in a new checkpoint -------===//

#include "qfuse/Commands/Destinations.h"

#include "qfuse/Formats/Writing.h"
#include "llvm/ADT/StringSet.h"

using namespace qfuse;

bool Destination::hasOneScheme() const {
  return llvm::all_of(pieces, [&](const Piece &piece) {
    return piece.member.layer->scheme() == first().scheme();
  });
}

std::vector<Destination> qfuse::keepModules(ArrayRef<Layer> layers) {
  std::vector<Destination> destinations;
  for (const StoredModule &module : groupByModule(layers)) {
    destinations.push_back({module.name, module.first().n, module.isStack()});
    for (Member member : module.members)
      destinations.back().pieces.push_back({member});
  }
  return destinations;
}

namespace {
/// The experts of one decoder block, which all have to be named in one way.
struct ExpertBlock {
  void add(Member member, const ExpertName &name);
  bool canStack() const;

  std::map<std::string, std::map<int64_t, Destination>> byProjectionAndNumber;
  bool isFused = false, isQuantized = false, hasBias = false;
};
} // namespace

void ExpertBlock::add(Member member, const ExpertName &name) {
  int64_t n = member.layer->n / std::ssize(name.projections);
  for (auto [index, projection] : llvm::enumerate(name.projections))
    byProjectionAndNumber[projection][name.number] = {
        formatv("{0}experts.{1}.{2}", name.prefix, name.number, projection),
        n,
        /*isStack=*/false,
        /*isMoved=*/true,
        {{member, int64_t(index) * n}}};
  isFused |= name.isFused;
  isQuantized |= !member.layer->scheme().isDense();
  hasBias |= ParamOp(member.layer->param).getBias();
}

bool ExpertBlock::canStack() const {
  for (const auto &experts : llvm::make_second_range(byProjectionAndNumber)) {
    const Layer &first = experts.begin()->second.first();
    for (const auto &[number, expert] : experts)
      if (const Layer &own = expert.first();
          number >= std::ssize(experts) || own.scheme() != first.scheme() ||
          own.n != first.n || own.layout.k != first.layout.k)
        return false;
  }
  return true;
}

std::vector<Destination> qfuse::placeModules(ArrayRef<Layer> layers,
                                             const Codec &codec) {
  std::vector<Destination> destinations = keepModules(layers);
  std::map<std::string, ExpertBlock> blocks;
  for (const Destination &destination : destinations)
    for (const Destination::Piece &piece : destination.pieces)
      if (std::optional<ExpertName> name =
              ExpertName::parse(piece.member.name()))
        blocks[name->prefix].add(piece.member, *name);

  std::vector<Destination> moved;
  llvm::StringSet<> movedPrefixes;
  for (const auto &[prefix, block] : blocks) {
    bool stacks = codec.writesStacks && block.canStack();
    if (!block.isQuantized || block.hasBias || !(stacks || block.isFused))
      continue;
    movedPrefixes.insert(prefix);
    for (const auto &[projection, experts] : block.byProjectionAndNumber) {
      if (stacks)
        moved.push_back({formatv("{0}switch_mlp.{1}", prefix, projection),
                         experts.begin()->second.n,
                         /*isStack=*/true, /*isMoved=*/true});
      for (const Destination &expert : llvm::make_second_range(experts)) {
        if (stacks)
          moved.back().pieces.push_back(expert.pieces.front());
        else
          moved.push_back(expert);
      }
    }
  }
  llvm::erase_if(destinations, [&](const Destination &destination) {
    std::optional<ExpertName> name =
        ExpertName::parse(destination.pieces.front().member.name());
    return name && movedPrefixes.contains(name->prefix);
  });
  llvm::append_range(destinations, moved);
  return destinations;
}
