//===- ModelImage.cpp - An object and its weights, in memory --------------===//

#include "qfuse/Measure/Runner.h"

#include "qfuse/ABI/Checksum.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace qfuse;
using llvm::sys::MemoryBlock;

static Expected<MemoryBlock> mapMemory(uint64_t size) {
  std::error_code code;
  MemoryBlock block = llvm::sys::Memory::allocateMappedMemory(
      size, nullptr, llvm::sys::Memory::MF_READ | llvm::sys::Memory::MF_WRITE,
      code);
  if (code)
    return fail("no memory for {0:N} bytes of weights", size);
  return block;
}

/// The file loses its name at once, so not even a kill leaves it behind. Its
/// room is taken now, since a full disk would later be a SIGBUS.
static Expected<MemoryBlock> mapTemporaryFile(uint64_t size) {
  int file = -1;
  llvm::SmallString<128> path;
  std::error_code code =
      llvm::sys::fs::createTemporaryFile("qfuse", "qfw", file, path);
  void *start = MAP_FAILED;
  if (!code) {
    (void)llvm::sys::fs::remove(path);
    errno = ::posix_fallocate(file, 0, off_t(size));
    if (errno == 0)
      start =
          ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    code = llvm::errnoAsErrorCode();
    ::close(file);
  }
  if (start == MAP_FAILED)
    return fail("{0}: no room for {1:N} bytes of weights: {2}\nnote: TMPDIR "
                "names another place",
                path, size, code.message());
  return MemoryBlock(start, size);
}

Expected<ModelImage> ModelImage::build(mlir::ModuleOp module,
                                       const Target &target,
                                       std::vector<Layer> layers,
                                       std::vector<Array> arrays,
                                       bool isPaged) {
  ModelImage image{
      &Platform::getUsual(*target.family),
      WeightsDirectory::place(std::move(layers), std::move(arrays))};
  QFUSE_ASSIGN(image.object, emitModel(module, target, *image.platform,
                                       image.directory, "model", Emit::Object));
  QFUSE_ASSIGN(MemoryBlock block, (isPaged ? mapTemporaryFile : mapMemory)(
                                      image.directory.header.fileBytes));
  image.memory = std::make_shared<llvm::sys::OwningMemoryBlock>(block);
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

Error ModelImage::fill(const Layer &layer, const RowSource &source,
                       size_t member) {
  uint8_t *next = data().data() + layer.offset + member * layer.packedBytes();
  return packMember(source, layer, member, [&](ArrayRef<uint8_t> strips) {
    next = llvm::copy(strips, next);
  });
}

Error ModelImage::fillArrays(const ArraySource &source) {
  for (const Array &array : directory.arrays) {
    QFUSE_ASSIGN(std::vector<float> values, source(array));
    encodeFloats(FloatKind::F32, values, &data()[array.offset]);
  }
  return Error::success();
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
