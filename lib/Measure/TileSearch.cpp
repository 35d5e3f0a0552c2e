//===- TileSearch.cpp - The tiles that could serve a CPU's kernel ---------===//

#include "qfuse/Measure/TileSearch.h"

using namespace qfuse;

int64_t qfuse::chooseTimedRows(ArrayRef<Tile> tiles, size_t index) {
  // A multiple of every usual height of a tile.
  constexpr int64_t kManyRows = 480;
  return index + 1 == tiles.size() ? kManyRows : tiles[index].maxRows();
}

static SmallVector<Tile> listTileNeighbours(const KernelPlan &plan,
                                            const Tile &usual) {
  constexpr int64_t kMostChains = 4, kMostUnroll = 16, kLeastPrefetch = 256,
                    kMostPrefetch = 16 << 10;
  bool isPanel = usual.staging == Staging::Panel;
  SmallVector<Tile> tiles;
  auto vary = [&](int64_t Tile::*field, int64_t least, int64_t most) {
    for (int64_t value : {usual.*field / 2, usual.*field * 2}) {
      if (value < least || value > most)
        continue;
      Tile &tile = tiles.emplace_back(usual);
      tile.*field = value;
      // A panel keeps its width.
      if (isPanel)
        tile.repeat =
            std::max<int64_t>(1, usual.repeat * usual.strips / tile.strips);
    }
  };
  vary(&Tile::strips, 1, kPanelChannels / plan.layout.strip);
  vary(&Tile::unroll, 1, kMostUnroll);
  if (usual.staging == Staging::None)
    vary(&Tile::chains, 1, kMostChains);
  if (!isPanel) {
    vary(&Tile::prefetch, kLeastPrefetch, kMostPrefetch);
    int64_t bits = plan.layout.scheme.isDense() ? 32 : plan.layout.scheme.bits;
    tiles.emplace_back(usual).l2Bits = usual.l2Bits >= bits ? 0 : bits;
  }
  for (int64_t rows : {usual.rows - 2, usual.rows + 2})
    if (isPanel && rows > 0 && rows % std::max<int64_t>(usual.tail, 1) == 0)
      tiles.emplace_back(usual).rows = rows;

  // Only vectors need a register for each sum.
  llvm::erase_if(tiles, [&](const Tile &tile) {
    KernelPlan own(plan.layout, plan.activations, plan.isa, tile);
    return own.usesAmx() ? tile.strips != usual.strips
                         : tile.rows * tile.strips * tile.chains *
                                   plan.vectorsPerStrip() >=
                               plan.isa.registers;
  });
  return tiles;
}

std::vector<TileTrial> qfuse::listNeighbourTrials(const KernelPlan &plan,
                                                  ArrayRef<Tile> tiles,
                                                  uint64_t open) {
  std::vector<TileTrial> trials;
  for (auto [index, usual] : llvm::enumerate(tiles)) {
    if ((open >> index & 1) == 0)
      continue;
    for (auto [round, tile] :
         llvm::enumerate(listTileNeighbours(plan, usual))) {
      if (round == trials.size())
        trials.push_back({llvm::to_vector(tiles)});
      trials[round].tiles[index] = tile;
      trials[round].changes.push_back({index, chooseTimedRows(tiles, index)});
    }
  }
  return trials;
}

std::vector<TileTrial> qfuse::listCrossoverTrials(ArrayRef<Tile> tiles) {
  std::vector<TileTrial> trials;
  if (tiles.size() < 2 || tiles.back().staging != Staging::Panel)
    return trials;
  size_t index = tiles.size() - 2;
  const Tile &usual = tiles[index];
  for (int64_t repeat : {usual.repeat / 2, usual.repeat * 2}) {
    Tile tile = usual;
    tile.repeat = std::min(repeat, kMaxTileRows / tile.rows);
    if (tile.repeat == 0 || tile.repeat == usual.repeat || tile.rows % 2 != 0 ||
        (index > 0 && tile.maxRows() <= tiles[index - 1].maxRows()))
      continue;
    // Halfway through the rows that would change hands.
    int64_t rows =
        roundUp((usual.maxRows() + tile.maxRows() + 1) / 2, tile.rows);
    trials.push_back({llvm::to_vector(tiles), {{index, rows}}});
    trials.back().tiles[index] = tile;
  }
  return trials;
}
