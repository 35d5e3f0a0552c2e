//===- Foreign.h - What people take for a checkpoint ----------------------===//
//
// Each of these would otherwise give a puzzling error, or pass for less than
// the whole model.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_CHECKPOINT_FOREIGN_H
#define QFUSE_CHECKPOINT_FOREIGN_H

#include "qfuse/Support/Files.h"

namespace qfuse {

/// Fails for a pickle, a Git LFS pointer, a web page and the like, by name.
Error refuseForeignFile(const InputFile &file);

/// Fails for a download in progress, an adapter, or weights of another kind.
Error refuseForeignFolder(StringRef folder);

} // namespace qfuse

#endif // QFUSE_CHECKPOINT_FOREIGN_H
