//===- Foreign.h - What people take for a checkpoint ----------------------===//
//
// Each of these would otherwise give a puzzling error, or pass for less than
// the whole model.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_CHECKPOINT_FOREIGN_H
#define QFUSE_CHECKPOINT_FOREIGN_H

#include "qfuse/Checkpoint/Checkpoint.h"

namespace qfuse {

/// Fails for a pickle, a Git LFS pointer, a web page and the like, by name.
Error refuseForeignFile(const InputFile &file);

/// Fails if a file beside it shows that its download is in progress.
Error refuseDownloadOf(StringRef path);

/// Fails for a download in progress, an adapter, or weights of another kind.
Error refuseForeignFolder(StringRef folder);

/// Whether a tensor or a module is named as a low-rank adapter's are.
bool isAdapterName(StringRef name);
/// Fails for an adapter under any file name.
Error refuseAdapter(const Checkpoint &checkpoint);

} // namespace qfuse

#endif // QFUSE_CHECKPOINT_FOREIGN_H
