//===- CheckpointFolder.h - The files around a checkpoint's tensors -------===//

#ifndef QFUSE_COMMANDS_CHECKPOINTFOLDER_H
#define QFUSE_COMMANDS_CHECKPOINTFOLDER_H

#include "qfuse/Checkpoint/Safetensors.h"
#include "qfuse/Support/OutputFiles.h"

namespace qfuse {

/// The contents of files, by their paths within one folder.
using FolderContents = std::map<std::string, std::string>;

/// What a quantized checkpoint takes over from `folder`: its tokenizer,
/// templates, preprocessors, licences, and the code and the modules that its
/// configs name. Anything else there may be private, so it stays behind.
Expected<FolderContents> readCompanions(StringRef folder, Log &log);

/// Whether loaders take a file of this name as a part of the model.
bool isReadByLoaders(StringRef name);

constexpr StringLiteral kWeightsName = "model.safetensors";

/// Puts `contents` in the place of the checkpoint in `folder`, if any, so that
/// no old file is read with the new ones. Returns the metadata for
/// kWeightsName, by which a later call knows these files for qfuse's own.
Expected<Metadata> replaceFolder(StringRef folder,
                                 const FolderContents &contents,
                                 OutputFiles &files);

} // namespace qfuse

#endif // QFUSE_COMMANDS_CHECKPOINTFOLDER_H
