//===- ModelImage.cpp - An object and its weights, in memory --------------===//

#include "qfuse/Measure/Runner.h"

#include "qfuse/ABI/Checksum.h"

using namespace qfuse;

Expected<ModelImage> ModelImage::build(mlir::ModuleOp module,
                                       const Target &target,
                                       std::vector<Layer> layers,
                                       std::vector<Array> arrays) {
  ModelImage image{
      &Platform::getLinux(*target.family),
      WeightsDirectory::place(std::move(layers), std::move(arrays))};
  QFUSE_ASSIGN(image.object, emitModel(module, target, *image.platform,
                                       image.directory, "model", Emit::Object));
  uint64_t size = image.directory.header.fileBytes;
  std::error_code code;
  image.memory = std::make_shared<llvm::sys::OwningMemoryBlock>(
      llvm::sys::Memory::allocateMappedMemory(
          size, nullptr,
          llvm::sys::Memory::MF_READ | llvm::sys::Memory::MF_WRITE, code));
  if (code)
    return fail("no memory for {0:N} bytes of weights", size);
  return image;
}

MutableArrayRef<uint8_t> ModelImage::file() const {
  return {static_cast<uint8_t *>(memory->base()), directory.header.fileBytes};
}

MutableArrayRef<uint8_t> ModelImage::data() const {
  return file().drop_front(directory.header.dataOffset);
}

void ModelImage::seal() {
  std::vector<uint64_t> checksums;
  for (const Region &region : directory.getRegions())
    checksums.push_back(
        runtime::sumPieces(data().data() + region.offset, region.bytes));
  llvm::copy(directory.getPreamble(std::move(checksums)), file().data());
}

Error ModelImage::fill(const Layer &layer, const RowSource &source) {
  uint8_t *next = data().data() + layer.offset;
  return packMember(source, layer, 0, [&](ArrayRef<uint8_t> strips) {
    next = llvm::copy(strips, next);
  });
}

Error ModelImage::fillRandomly() {
  for (const Layer &layer : directory.layers) {
    QFUSE_TRY(fill(layer, makeRandomRows(0)));
    uint8_t *first = data().data() + layer.offset;
    for (size_t member = 1; member < layer.names.size(); ++member)
      std::copy_n(first, layer.packedBytes(),
                  first + member * layer.packedBytes());
  }
  return Error::success();
}
