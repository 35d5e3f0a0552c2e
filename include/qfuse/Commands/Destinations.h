//===- Destinations.h - Where each layer goes in a new checkpoint ---------===//

#ifndef QFUSE_COMMANDS_DESTINATIONS_H
#define QFUSE_COMMANDS_DESTINATIONS_H

#include "qfuse/Formats/Codec.h"
#include "qfuse/Weights/Layer.h"

namespace qfuse {

/// One module of the new checkpoint: a matrix of `n` rows, or a stack of them.
struct Destination {
  /// A matrix: rows of a layer from `firstRow` on.
  struct Piece {
    Member member;
    int64_t firstRow = 0;
  };

  const Layer &first() const { return *pieces.front().member.layer; }
  bool hasOneScheme() const;

  std::string name;
  int64_t n = 0;
  bool isStack = false;
  /// Whether its name is new, so that even floats must be written.
  bool isMoved = false;
  SmallVector<Piece, 1> pieces = {};
};

/// Each module stays as it is.
std::vector<Destination> keepModules(ArrayRef<Layer> layers);

/// The same, but quantized experts go where the format's loaders look for
/// them: for MLX into a stack for each projection, and else apart.
std::vector<Destination> placeModules(ArrayRef<Layer> layers,
                                      const Codec &codec);

} // namespace qfuse

#endif // QFUSE_COMMANDS_DESTINATIONS_H
