//===- BenchProgram.cpp - qfuse bench -o ----------------------------------===//
//
// Writes Run/Programs/bench.c, an object for each kernel, and the tables that
// bench.h declares.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/Measure/Timing.h"
#include "qfuse/Measure/Trial.h"
#include "qfuse/Support/Embedded.h"
#include "qfuse/Support/Text.h"
#include "qfuse/Weights/Packer.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

/// bench.h's `Patterns`.
static constexpr int64_t kPatterns = 3;

static constexpr const char *kReadme = R"(# qfuse benchmark

For {0} on {1}. Build it with that system's C compiler:

    {2}

The program is all that the machine needs, with 600 MB of free memory. It checks
each kernel's results and prints its speed.

    ./bench [THREADS ROWS...]
)";

namespace {

class BenchProgram {
public:
  BenchProgram(Compilation &compilation, const Target &target,
               const Platform &platform, StringRef folder, OutputFiles &files)
      : compilation(compilation), target(target), platform(platform),
        folder(folder), files(files) {}

  Error addKernel(const Layer &sample);
  Error addProbes();
  Error finish(const BenchOptions &options);

private:
  Error write(StringRef name, Comment comment, StringRef text) {
    return files.writeMarked((folder + "/" + name).str(), comment, text);
  }
  Error addObject(const std::string &name, StringRef contents) {
    objects.push_back(name + ".o");
    return files.write((folder + "/" + objects.back()).str(), contents);
  }
  void defineArray(StringRef type, const Twine &name,
                   ArrayRef<std::string> elements);
  void defineBytes(const Twine &name, ArrayRef<uint8_t> bytes);

  Compilation &compilation;
  const Target &target;
  const Platform &platform;
  StringRef folder;
  OutputFiles &files;
  std::string source = "#include \"bench.h\"\n\n";
  std::vector<std::string> objects, kernels, variants;
};

} // namespace

void BenchProgram::defineArray(StringRef type, const Twine &name,
                               ArrayRef<std::string> elements) {
  source += formatv("{0} {1}[] = {{\n{2}};\n", type, name.str(),
                    llvm::join(elements, ",\n"));
}

void BenchProgram::defineBytes(const Twine &name, ArrayRef<uint8_t> bytes) {
  constexpr size_t kPerLine = 32;
  std::vector<std::string> lines;
  for (size_t at = 0; at < bytes.size(); at += kPerLine)
    lines.push_back(formatv(
        "{0:$[,]}",
        llvm::iterator_range(bytes.drop_front(at).take_front(kPerLine))));
  defineArray("static const uint8_t", name, lines);
}

/// The strip's channels against each pattern of inputs.
static std::vector<std::string> computeExpected(const WeightLayout &layout,
                                                const Rows &rows,
                                                ArrayRef<uint8_t> strip) {
  std::vector<float> x;
  for (int64_t pattern : llvm::seq(kPatterns))
    for (int64_t k : llvm::seq(layout.k))
      x.push_back(strip[k % strip.size()] >> pattern & 1 ? 127 : -127);
  std::vector<std::string> expected;
  for (double value : multiplyExactly(layout, rows, x))
    expected.push_back(formatv("{0:e9}", value));
  return expected;
}

Error BenchProgram::addKernel(const Layer &sample) {
  std::string name = formatv("kernel{0}", kernels.size());
  QFUSE_ASSIGN(KernelOp kernel, sample.getKernel());
  WeightsDirectory directory =
      WeightsDirectory::place({repeatToFill(sample, kBenchColdBytes)});
  QFUSE_ASSIGN(std::string object,
               emitModel(*compilation.module, target, platform, directory, name,
                         Emit::Object));

  const WeightLayout &layout = sample.layout;
  QFUSE_ASSIGN(Rows rows, makeRandomRows(0)(sample, 0, 0, layout.strip));
  std::vector<uint8_t> packed = Packer(layout).pack(rows);
  ArrayRef<uint8_t> strip = ArrayRef(packed).drop_front(layout.preludeBytes());
  // Gains and rotations make inputs that int8 must round.
  const Sides &sides = layout.scheme.sides;
  bool takesInt8 = kernel.getActivations() == Activations::Int8;
  double limit = takesInt8 && (sides.gains || sides.rotation) ? 2e-2 : 1e-4;
  const runtime::WeightsHeader &header = directory.header;
  source += formatv("extern const qfuse_module {0}_module;\n", name);
  defineBytes(name + "Header",
              {reinterpret_cast<const uint8_t *>(&header), sizeof(header)});
  defineBytes(name + "Weights", packed);
  defineArray("static const double", name + "Expected",
              computeExpected(layout, rows, strip));
  kernels.push_back(formatv(
      R"({{"{1}", &{0}_module, {2}, {3}, {0}Header, {0}Weights, {4}, {5}, {6}, )"
      "{7}, {8}, {9}, {0}Expected, {10}, {11:e0}, {12:x}}",
      name, kernel.getSymName(), int(getPeakProbe(kernel.getActivations())),
      layout.scheme.bytes(sample.n, layout.k), sizeof(header),
      layout.preludeBytes(), strip.size(), sample.packedBytes(),
      header.dataOffset, header.fileBytes, layout.strip, limit,
      sumRepeatedStrips(sample, packed)));
  return addObject(name, object);
}

Error BenchProgram::addProbes() {
  QFUSE_ASSIGN(
      ProbeObject probes,
      ProbeObject::compile(target.variants, platform, compilation.log));
  for (auto [isa, functions] : llvm::zip(target.variants, probes.functions)) {
    std::string fields;
    for (const ProbeFunction &probe : functions) {
      source += formatv("void {0}(Buffer *, int64_t);\n", probe.symbol);
      fields += formatv("{{{0}, {1}}, ", probe.symbol, probe.amountPerUnit);
    }
    variants.push_back(formatv(R"({{"{0}", {{{1}}})", isa.name, fields));
  }
  source += formatv("const size_t probeStateBytes = {0};\n", kProbeStateBytes);
  return addObject("probes", probes.object);
}

Error BenchProgram::finish(const BenchOptions &options) {
  kernels.emplace_back("{0}");
  variants.emplace_back("{0}");
  defineArray("const Kernel", "kernels", kernels);
  defineArray("const Variant", "variants", variants);
  source += formatv(
      R"(const char *const defaultArguments[] = {{"{0}", "{1:$[", "]}", 0};)"
      "\n",
      options.threads, llvm::iterator_range(options.rows));

  std::string command = platform.getLinkLine(
      "-O2 -o bench bench.c kernels.c " + llvm::join(objects, " "), target);
  QFUSE_TRY(write("kernels.c", kCComment, source));
  QFUSE_TRY(write("qfuse.h", kCComment, makeApiHeader()));
  for (StringRef name : {"bench.c", "bench.h"})
    QFUSE_TRY(write(name, kCComment, getProgramFile(name)));
  QFUSE_TRY(
      write("README.md", {"<!-- ", " -->"},
            formatv(kReadme, target.name(), platform.triple, command).str()));
  QFUSE_TRY(files.commit());
  compilation.log.note(formatv("wrote {0}; on the target, in that folder: {1}",
                               folder, command));
  return Error::success();
}

Error qfuse::writeBenchProgram(Compilation &compilation, const Target &target,
                               const Platform &platform,
                               const BenchOptions &options,
                               OutputFiles &files) {
  BenchProgram program(compilation, target, platform, options.folder, files);
  std::vector<Layer> samples = chooseLayersToTime(compilation.getLayers());
  {
    Progress progress("generating code", std::ssize(samples));
    for (const Layer &sample : samples) {
      QFUSE_TRY(program.addKernel(sample));
      progress.advance();
    }
  }
  QFUSE_TRY(program.addProbes());
  return program.finish(options);
}
