//===- Yardstick.cpp - Generated kernels against hand-written ones --------===//
//
// usage: qfuse-yardstick LIBRARY TARGET [BITS...]
//
// Both sides get the same weights and inputs, run on one thread, include the
// quantization of their activations, and rotate through 1 GB of copies of the
// weights. Their samples alternate, and their outputs must agree.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Driver/Compilation.h"
#include "qfuse/Driver/ImportFlags.h"
#include "qfuse/Driver/Run/LoadedModel.h"
#include "qfuse/Driver/Run/Timing.h"
#include "qfuse/Driver/Weights/Packer.h"
#include "llvm/Support/DynamicLibrary.h"
#include "llvm/TargetParser/Host.h"

#include <random>

using namespace qfuse;
using llvm::sys::Memory;

static constexpr int64_t kColdBytes = 1'000'000'000;
static constexpr int kRounds = 21;
static constexpr std::array<int64_t, 3> kRows = {1, 8, 512};

namespace {

/// The functions of YardstickSide.cpp.
struct Library {
  size_t (*bytes)(int, int, int);
  void (*pack)(int, int, int, const uint8_t *, const void *, const void *,
               void *);
  void (*matmul)(int, int, int, const void *, const float *, int, float *);
};

/// Multiplies `rows` rows by the next copy of the weights.
using Side = std::function<void(const float *x, int64_t rows, float *y)>;

} // namespace

static Expected<std::unique_ptr<Compilation>>
compileLayer(int bits, int n, int k, StringRef target, Log &log) {
  QFUSE_ASSIGN(TemporaryFolder folder, TemporaryFolder::create());
  QFUSE_ASSIGN(
      std::string path,
      folder.write("config.json",
                   R"({"quantization": {"bits": 4, "group_size": 64}})"));
  QFUSE_ASSIGN(std::unique_ptr<Compilation> compilation,
               Compilation::open({.input = path,
                                  .layers = {formatv("w={0}x{1}", n, k)},
                                  .overrides = {formatv("w=bits:{0}", bits)},
                                  .scaleType = FloatKind::F16},
                                 log));
  QFUSE_TRY(compilation->runThrough(Stage::ToLlvm, {target.str()}));
  return compilation;
}

static Expected<Side> prepareYardstick(const Library &library,
                                       const Layer &layer, const Rows &rows) {
  auto bits = int(layer.scheme().bits), n = int(layer.n),
       k = int(layer.layout.k);
  size_t size = library.bytes(bits, n, k),
         copies = ceilDiv(kColdBytes, int64_t(size));
  std::error_code code;
  auto memory = std::make_shared<llvm::sys::OwningMemoryBlock>(
      Memory::allocateMappedMemory(size * copies, nullptr,
                                   Memory::MF_READ | Memory::MF_WRITE, code));
  if (code)
    return llvm::errorCodeToError(code);
  auto *packed = static_cast<uint8_t *>(memory->base());
  std::vector<uint8_t> scales(2 * rows.scales.size()), biases(scales.size());
  encodeFloats(FloatKind::F16, rows.scales, scales.data());
  encodeFloats(FloatKind::F16, rows.offsets, biases.data());
  library.pack(bits, n, k, rows.codes.data(), scales.data(), biases.data(),
               packed);
  for (size_t copy = 1; copy < copies; ++copy)
    std::copy_n(packed, size, packed + copy * size);
  return [=, memory = std::move(memory),
          turn = size_t(0)](const float *x, int64_t count, float *y) mutable {
    library.matmul(bits, n, k, packed + turn++ % copies * size, x, int(count),
                   y);
  };
}

static double relativeDistance(ArrayRef<float> found,
                               ArrayRef<float> expected) {
  double missed = 0, total = 0;
  for (auto [a, b] : llvm::zip(found, expected)) {
    missed += double(a - b) * (a - b);
    total += double(b) * b;
  }
  return std::sqrt(missed / total);
}

/// Prints one row of the table; the second side is the baseline.
static Error race(const Layer &layer, std::array<Side, 2> sides) {
  int64_t n = layer.n, k = layer.layout.k;
  std::vector<float> x(kRows.back() * k);
  std::mt19937 random;
  std::ranges::generate(
      x, [&] { return std::normal_distribution<float>()(random); });
  // Aligned to a cache line, as a careful caller's would be.
  std::vector<float> storage(2 * kRows.back() * n + kCacheLineBytes);
  float *y = storage.data();
  while (!llvm::isAddrAligned(llvm::Align(kCacheLineBytes), y))
    ++y;

  llvm::outs() << formatv("| {0} x {1} | {2} ", n, k, layer.scheme().bits);
  for (int64_t rows : kRows) {
    int calls = rows == kRows.back() ? 1 : 16;
    std::array<std::vector<double>, 2> seconds;
    for (int round = 0; round < kRounds; ++round)
      for (int side : {round % 2, 1 - round % 2})
        seconds[side].push_back(secondsOf([&] {
                                  for (int call = 0; call < calls; ++call)
                                    sides[side](x.data(), rows,
                                                y + side * rows * n);
                                }) /
                                calls);
    double distance = relativeDistance(ArrayRef(y, rows * n),
                                       ArrayRef(y + rows * n, rows * n));
    if (!(distance <= 1e-2))
      return fail("the two sides differ by {0:e1} at {1} rows", distance, rows);

    double ours = medianOf(seconds[0]);
    double amount =
        double(rows == 1 ? layer.scheme().bytes(n, k) : 2 * rows * n * k);
    llvm::outs() << formatv(rows == 1 ? "| {0:F1} | {1:F2} "
                                      : "| {0:F0} | {1:F2} ",
                            amount / ours / 1e9, medianOf(seconds[1]) / ours);
  }
  (llvm::outs() << "|\n").flush();
  return Error::success();
}

static Expected<Side> prepareOurs(Compilation &compilation, StringRef target,
                                  const Rows &weights) {
  Layer layer = repeatToFill(compilation.getLayers().front(), kColdBytes);
  QFUSE_ASSIGN(Target built, compilation.getTarget());
  QFUSE_ASSIGN(ModelImage image,
               ModelImage::build(*compilation.module, built, {layer}));
  llvm::copy(Packer(layer.layout).pack(weights), image.data().data());
  image.replicate(layer);
  QFUSE_ASSIGN(std::shared_ptr<LoadedModel> model,
               LoadedModel::load(std::move(image)));
  QFUSE_TRY(model->open(target, /*threads=*/1));
  return [model, names = layer.names,
          turn = size_t(0)](const float *x, int64_t rows, float *y) mutable {
    cantFail(model->linear(names[turn++ % names.size()], x, rows, y));
  };
}

/// The yardstick lacks 1 and 7 bits, which race our own next wider kernel.
static Error compare(const Library &library, StringRef target, int bits, int n,
                     int k) {
  Log log(llvm::errs());
  QFUSE_ASSIGN(std::unique_ptr<Compilation> own,
               compileLayer(bits, n, k, target, log));
  Layer layer = own->getLayers().front();
  QFUSE_ASSIGN(Rows rows, makeRandomRows(0)(layer, 0, 0, n));
  QFUSE_ASSIGN(Side ours, prepareOurs(*own, target, rows));
  Side baseline;
  if (bits == 1 || bits == 7) {
    QFUSE_ASSIGN(std::unique_ptr<Compilation> wider,
                 compileLayer(bits + 1, n, k, target, log));
    QFUSE_ASSIGN(baseline, prepareOurs(*wider, target, rows));
  } else {
    QFUSE_ASSIGN(baseline, prepareYardstick(library, layer, rows));
  }
  return race(layer, {ours, baseline});
}

static Error run(const char *path, StringRef target, ArrayRef<int> widths) {
  std::string problem;
  auto loaded = llvm::sys::DynamicLibrary::getPermanentLibrary(path, &problem);
  if (!loaded.isValid())
    return fail("{0}", problem);
  Library library{reinterpret_cast<decltype(Library::bytes)>(
                      loaded.getAddressOfSymbol("yardstickBytes")),
                  reinterpret_cast<decltype(Library::pack)>(
                      loaded.getAddressOfSymbol("yardstickPack")),
                  reinterpret_cast<decltype(Library::matmul)>(
                      loaded.getAddressOfSymbol("yardstickMatmul"))};

  llvm::outs()
      << target << " on " << llvm::sys::getHostCPUName() << "\n\n"
      << "| N x K | Bits | 1 row, GB/s | Ratio | 8 rows, GOP/s | Ratio "
         "| 512 rows, GOP/s | Ratio |\n|---|--:|--:|--:|--:|--:|--:|--:|\n";
  for (auto [n, k] : {std::pair(6144, 2048), std::pair(2048, 6144)})
    for (int bits : widths)
      QFUSE_TRY(compare(library, target, bits, n, k));
  return Error::success();
}

int main(int argc, char **argv) {
  SmallVector<int> widths;
  bool isValid = argc >= 3;
  for (int index = 3; index < argc; ++index)
    isValid &= !StringRef(argv[index]).getAsInteger(10, widths.emplace_back());
  if (!isValid)
    return report(fail("usage: qfuse-yardstick LIBRARY TARGET [BITS...]"),
                  kExitBadUsage);
  if (widths.empty())
    widths = {1, 2, 3, 4, 5, 6, 7, 8};
  return report(run(argv[1], argv[2], widths));
}
