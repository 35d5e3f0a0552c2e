//===- qfuse.cpp - The compiler's command line ----------------------------===//

#include "mlir/IR/AsmState.h"
#include "mlir/Pass/PassManager.h"
#include "qfuse/Calibration/Budget.h"
#include "qfuse/Commands/Commands.h"
#include "qfuse/Driver/ImportFlags.h"
#include "qfuse/Support/Text.h"
#include "qfuse/Target/GPU/Gpu.h"
#include "qfuse/Transforms/Passes.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BuryPointer.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Signals.h"

#include <csignal>
#include <unistd.h>

using namespace qfuse;
namespace cl = llvm::cl;

namespace {

struct Flags {
  cl::SubCommand plan{"plan", "Show each layer's shape, width, group and size"};
  cl::SubCommand compile{"compile",
                         "Write an object, its header and its weights"};
  cl::SubCommand pack{"pack", "Write just the weights, for an existing object"};
  cl::SubCommand verify{"verify", "Check each kernel against a float64 "
                                  "reference, or a .qfw against its checksums"};
  cl::SubCommand bench{"bench",
                       "Time each kernel against the machine's limits"};
  cl::SubCommand tune{"tune",
                      "Find the fastest tiles for this machine's CPU or GPU"};
  cl::SubCommand dequantize{"dequantize", "Write the quantized layers as F32"};
  cl::SubCommand quantize{
      "quantize", "Fit a float checkpoint to a budget, or apply a config"};
  cl::SubCommand compare{
      "compare", "Show two checkpoints' or policies' bytes, quality and times"};
  cl::SubCommand metadata{"metadata", "Print the keys of a GGUF file as JSON"};
  cl::SubCommand models{"models", "List the presets for --model"};

  cl::SubCommandGroup all{&plan,       &compile,  &pack,    &verify, &bench,
                          &dequantize, &quantize, &compare, &tune};
  cl::SubCommandGroup writers{&compile, &pack, &dequantize};
  cl::SubCommandGroup withOutput{&compile, &pack, &dequantize, &quantize,
                                 &bench,   &plan, &tune,       &compare};
  cl::SubCommandGroup withPage{&plan, &compare};
  cl::SubCommandGroup reporters{&plan, &bench, &compare};
  cl::SubCommandGroup timers{&bench, &compare};
  cl::SubCommandGroup threaded{&bench, &compare, &tune};
  cl::SubCommandGroup emulators{&compile, &verify, &bench, &tune};
  cl::SubCommandGroup tuned{&compile, &verify, &bench};
  cl::SubCommandGroup withDevice{&verify, &tune};

  ImportFlags input{all};
  cl::cat withPolicy{input.category};
  cl::opt<std::string> budget{
      "budget", cl::sub(all), withPolicy, cl::value_desc("4.5bpw|900MB"),
      cl::desc("Choose the widths and groups of a float checkpoint, for "
               "weights of this size")};
  cl::opt<std::string> calibration{
      "calibrate", cl::sub(all), withPolicy, cl::value_desc("file"),
      cl::desc("Round and measure on this text (default: the model's own)")};
  cl::opt<RoundingMethod> method{
      "rounding", cl::sub(all), withPolicy, cl::desc("How floats become codes"),
      cl::values(clEnumValN(RoundingMethod::Nearest, "nearest",
                            "over each group's whole range"),
                 clEnumValN(RoundingMethod::Search, "search",
                            "with the best scale and offset (default)"),
                 clEnumValN(RoundingMethod::Weighted, "weighted",
                            "the best for the layer's inputs"),
                 clEnumValN(RoundingMethod::Feedback, "feedback",
                            "and errors fed forward (default with --budget or "
                            "--calibrate)"))};
  cl::opt<std::string> policyOutput{
      "policy-out", cl::sub(quantize), withPolicy, cl::value_desc("file"),
      cl::desc("Also write the budget's choice as a config")};

  cl::OptionCategory category{"Code and output"};
  cl::cat under{category};

  cl::opt<std::string> target{
      "target", cl::sub(all), under, cl::value_desc("name"),
      cl::desc(
          "host (default); x86-64-baseline, x86-64-avx2, x86-64-avxvnni, "
          "x86-64-avx512bw, x86-64-avx512, x86-64-amx, or x86-64 for all six; "
          "x86-64-avx512bf16; aarch64-neon, aarch64-dotprod, "
          "aarch64-i8mm, or aarch64 for all three; wasm32-simd, "
          "wasm32-relaxed, or wasm32 for both; vulkan, cuda-sm80 or "
          "cuda-sm90")};
  cl::opt<std::string> cpu{
      "cpu", cl::sub(all), under, cl::value_desc("name"),
      cl::desc("The CPU to choose tiles for, such as znver4 (default: for "
               "--target host this one, and else generic)")};
  cl::opt<std::string> int8Tiles{
      "int8-tiles", cl::sub(all), under, cl::value_desc("tiles"),
      cl::desc("In the place of that CPU's: "
               "'rows=1,chains=4;rows=6,strips=4,staging=panel'")};
  cl::opt<std::string> f32Tiles{"f32-tiles", cl::sub(all), under,
                                cl::value_desc("tiles"),
                                cl::desc("The same for f32 activations")};
  cl::opt<std::string> tuning{
      "tuning", cl::sub(tuned), under, cl::value_desc("file"),
      cl::desc("Take the tiles from what qfuse tune wrote")};
  cl::opt<unsigned> device{
      "device", cl::sub(withDevice), under, cl::value_desc("number"),
      cl::desc("The GPU to run on (default: a discrete one)")};
  cl::opt<bool> sweep{
      "sweep", cl::sub(bench), under,
      cl::desc("Give a GPU's benchmark the candidates of qfuse tune too")};
  cl::opt<std::string> triple{
      "triple", cl::sub(all), under, cl::value_desc("triple"),
      cl::desc("The system, if not Linux: such as aarch64-linux-android, "
               "arm64-apple-macos or x86_64-w64-mingw32")};
  cl::opt<Activations> activations{
      "activations", cl::sub(all), under, activationsValues(),
      cl::desc("How quantized layers take their input (default: int8, or on a "
               "GPU f16)")};
  enum CacheBits : uint8_t { AsItIs = 0, Int8 = 8, F16 = 16 };
  cl::opt<CacheBits> cacheBits{
      "cache-type", cl::sub(all), under,
      cl::values(clEnumValN(F16, "f16", "the default"),
                 clEnumValN(Int8, "int8", "in about half the memory")),
      cl::desc("How contexts keep their keys and values")};
  cl::opt<bool> emulate{
      "emulate", cl::sub(emulators), under,
      cl::desc("Replace the target's instructions by their portable "
               "definitions, or a GPU by the simulator")};
  cl::opt<bool> qemu{
      "qemu", cl::sub(verify), under,
      cl::desc(
          "Run under qemu-user even if this CPU is of the target's family")};
  cl::opt<std::string> output{
      "o", cl::sub(withOutput), under, cl::value_desc("path"),
      cl::desc(
          "Where to write; for bench, a folder with a stand-alone benchmark")};
  cl::opt<bool> force{
      "force", cl::sub(withOutput), under,
      cl::desc(
          "Also replace files that qfuse did not write, but never an input")};
  cl::opt<uint64_t> seed{"random-weights", cl::sub(writers), under,
                         cl::value_desc("seed"),
                         cl::desc("Make up the weights")};
  cl::opt<std::string> name{
      "name", cl::sub(compile), under, cl::value_desc("prefix"),
      cl::desc("Define PREFIX_module (default: the output's stem)")};
  cl::opt<Emit> emit{
      "emit",
      cl::sub(compile),
      under,
      cl::init(Emit::Object),
      cl::desc("What to write"),
      cl::values(clEnumValN(Emit::Llvm, "llvm", "optimized LLVM IR"),
                 clEnumValN(Emit::Assembly, "asm", "assembly"),
                 clEnumValN(Emit::Object, "obj",
                            "an object, or for .so a library (default)"))};
  cl::opt<std::string> stopAfter{
      "stop-after", cl::sub(compile), under, cl::value_desc("stage"),
      cl::desc("Write the MLIR of import, resolve, fuse, legalize, layout, "
               "schedule, generate or to-llvm")};
  cl::list<std::string> plugins{"load-pass-plugin", cl::sub(compile), under,
                                cl::value_desc("library"),
                                cl::desc("Load passes for --passes-after")};
  cl::list<std::string> passes{
      "passes-after", cl::sub(compile), under, cl::value_desc("STAGE=PASSES"),
      cl::desc("Run more passes after that stage, spelled as in a pipeline")};
  cl::opt<bool> sample{
      "sample", cl::sub(compile), under,
      cl::desc("Keep one layer per distinct kernel, under 1 GB in all")};
  cl::opt<std::string> object{
      "for",
      cl::sub(pack),
      under,
      cl::Required,
      cl::value_desc("object"),
      cl::desc("The object or library that will read the weights")};
  cl::opt<bool> json{"json", cl::sub(reporters), under, cl::desc("Print JSON")};
  cl::opt<bool> html{"html", cl::sub(withPage), under,
                     cl::desc("Print a page with a map of the layers")};
  cl::opt<std::string> text{"text", cl::sub(compare), under,
                            cl::value_desc("file"),
                            cl::desc("Run both models on this text, for KL "
                                     "divergence, top tokens and perplexity")};
  cl::opt<bool> byLayer{
      "by-layer", cl::sub(compare), under,
      cl::desc("Also measure the divergence that each layer causes alone")};
  cl::opt<std::string> depfile{
      "depfile", cl::sub(compile), under, cl::value_desc("file"),
      cl::desc("List the files that were read, for Make or Ninja")};
  cl::opt<bool> keys{"keys", cl::sub(plan), under,
                     cl::desc("Show what is done with each key of the config")};
  cl::opt<int32_t> threads{"threads", cl::sub(threaded), under, cl::init(1),
                           cl::desc("How many threads to time (default: 1; for "
                                    "tune, one for each core)")};
  cl::list<int64_t> rows{
      "rows", cl::sub(timers), under, cl::CommaSeparated,
      cl::desc("The row counts to time (default: 1,8,512; for compare, 1)")};
  cl::opt<int64_t> prompt{"prompt", cl::sub(bench), under, cl::init(512),
                          cl::desc("The tokens to prefill (default: 512)")};
  cl::opt<int64_t> generated{"generate", cl::sub(bench), under, cl::init(128),
                             cl::desc("The tokens to decode (default: 128)")};
  cl::list<int64_t> depths{
      "depth", cl::sub(bench), under, cl::CommaSeparated,
      cl::desc("The tokens before those (default: 0,4096)")};
  cl::list<int64_t> sequences{
      "sequences", cl::sub(bench), under, cl::CommaSeparated,
      cl::desc("How many sequences decode at once (default: 1)")};
  cl::opt<int64_t> image{
      "image", cl::sub(bench), under, cl::init(448),
      cl::desc("The side of the image to encode (default: 448)")};
  cl::opt<int64_t> repetitions{
      "repetitions", cl::sub(bench), under, cl::init(3),
      cl::desc("How often to time those (default: 3)")};
  // LLVM's own -h would also answer to --html, as to a group of letters.
  cl::opt<bool> letterH{"h", cl::sub(cl::SubCommand::getAll()),
                        cl::ReallyHidden};
  cl::opt<std::string> file{cl::Positional, cl::Required, cl::sub(metadata),
                            cl::desc("FILE")};
  cl::opt<std::string> other{cl::Positional, cl::Required, cl::sub(compare),
                             cl::desc("OTHER")};
  cl::opt<std::string> reference{
      "reference", cl::sub(compare), under, cl::value_desc("folder"),
      cl::desc("The float checkpoint that errors are measured against")};
};

/// The flags as values. Linking a library resets every cl::opt.
struct Request {
  ImportOptions input;
  CodeOptions code;
  PlanOptions plan;
  CompileOptions compile;
  VerifyOptions verify;
  BenchOptions bench;
  CompareOptions compare;
  QuantizeOptions quantize;
  std::vector<ExtraPasses> passes;
};

} // namespace

/// MLIR registers its flags at the top level, where a subcommand cannot see
/// them.
static void offerMlirFlags(cl::SubCommand &command) {
  mlir::registerAsmPrinterCLOptions();
  mlir::registerMLIRContextCLOptions();
  mlir::registerPassManagerCLOptions();
  mlir::registerDefaultTimingManagerCLOptions();
  for (cl::Option *flag :
       llvm::to_vector(llvm::make_second_range(cl::getRegisteredOptions()))) {
    if (!flag->ArgStr.starts_with("mlir-"))
      continue;
    flag->removeArgument();
    flag->addSubCommand(command);
    flag->addArgument();
  }
}

/// A subcommand also takes the flags that LLVM's libraries register.
static Error refuseLlvmFlags() {
  for (const auto &[name, flag] : cl::getRegisteredOptions())
    if (flag->getNumOccurrences())
      return fail("--{0}: this command takes no such flag", name);
  return Error::success();
}

static Error checkMachine(const CodeOptions &code) {
  std::optional<Target> target;
  if (!code.target.empty()) {
    QFUSE_ASSIGN(target, Target::parse(code.target));
  }
  if (!code.cpu.empty() && code.cpu != "generic")
    QFUSE_TRY(findCpuModel(code.cpu).takeError());
  if (code.triple.empty())
    return Error::success();
  QFUSE_ASSIGN(const Platform *platform, Platform::parse(code.triple));
  return target ? platform->check(*target) : Error::success();
}

static Error readTimingFlags(const Flags &flags, Request &request) {
  BenchOptions &bench = request.bench;
  bench = {
      flags.json,        flags.threads, {flags.rows.begin(), flags.rows.end()},
      flags.output,      flags.prompt,  flags.generated,
      flags.repetitions, flags.image};
  bench.sweeps = flags.sweep;
  if (flags.bench &&
      (flags.output == "-" || (flags.json && !flags.output.empty())))
    return fail("-o must name a folder, and does not go with --json");
  if (flags.compare && bench.rows.size() > 1)
    return fail("compare takes one number of --rows");
  if (bench.rows.empty())
    bench.rows = {1, 8, 512};
  if (!flags.depths.empty())
    bench.depths.assign(flags.depths.begin(), flags.depths.end());
  if (!flags.sequences.empty())
    bench.sequences.assign(flags.sequences.begin(), flags.sequences.end());
  auto isCount = [](int64_t count) { return count >= 1 && count <= 4096; };
  if (!isCount(flags.threads) || !llvm::all_of(bench.rows, isCount) ||
      !llvm::all_of(bench.sequences, isCount))
    return fail(
        "--threads, --rows and --sequences take numbers from 1 to 4096");
  if (!llvm::all_of(ArrayRef{bench.prompt, bench.generated, bench.repetitions,
                             bench.image},
                    isCount) ||
      llvm::any_of(bench.depths,
                   [](int64_t depth) { return depth < 0 || depth > 1 << 20; }))
    return fail("--prompt, --generate, --image and --repetitions take numbers "
                "from 1 to "
                "4096, and --depth from 0 to 1048576");
  request.compare = {flags.other,
                     flags.reference,
                     flags.json,
                     flags.threads,
                     bench.rows.front(),
                     flags.text,
                     flags.byLayer || flags.html,
                     flags.html};
  return Error::success();
}

static Error readRoundingFlags(const Flags &flags, Request &request) {
  ImportOptions &input = request.input;
  input.calibration = flags.calibration;
  if (flags.method.getNumOccurrences())
    input.method = flags.method;
  request.quantize = {flags.output, flags.policyOutput};
  if (flags.budget.getNumOccurrences()) {
    QFUSE_ASSIGN(input.budget, Budget::parse(flags.budget));
    QFUSE_TRY(Menu::find(input.format).takeError());
    if (!input.config.empty())
      return fail("--budget takes the place of --config\nnote: --format names "
                  "the format, and --set fixes some layers");
  } else if (!flags.policyOutput.empty()) {
    return fail("--policy-out needs --budget");
  } else if (!input.calibration.empty() &&
             input.method.value_or(RoundingMethod::Feedback) <
                 RoundingMethod::Weighted) {
    return fail("--rounding {0} has no use for --calibrate",
                flags.method.getValue());
  }
  if (flags.quantize && input.config.empty() && !input.budget)
    return fail("--budget or --config must give the widths");
  if (flags.quantize && (flags.output.empty() || flags.output == "-"))
    return fail("-o must name the folder to write");
  if (flags.compare && request.compare.byLayer && flags.text.empty())
    return fail("--html and --by-layer need --text");
  if (!flags.text.empty() && (!input.only.empty() || !input.outputs.empty()))
    return fail("--text runs the whole model, so it goes with none of --only, "
                "--outputs and --mtp");
  return Error::success();
}

/// Only these need a forward pass, so the others work whatever is wrong with
/// it.
static bool wantsForward(const Flags &flags, const ImportOptions &input) {
  bool isForGpu = llvm::any_of(getGpuArchitectures(), [&](const auto &gpu) {
    return gpu.name == flags.target;
  });
  return (flags.compile && !flags.sample) ||
         (flags.bench && (flags.output.empty() || isForGpu)) || flags.pack ||
         (flags.plan && !(input.outputs.empty() && input.adapters.empty()));
}

static Expected<Request> readFlags(const Flags &flags) {
  Request request{
      .code = {flags.target, std::nullopt, flags.emulate, flags.triple,
               flags.cpu, flags.int8Tiles, flags.f32Tiles},
      .plan = {flags.json, flags.keys, flags.html},
      .compile = {flags.output, flags.name, flags.emit,
                  parseStage(flags.stopAfter), std::nullopt, flags.sample},
      .verify = {flags.qemu}};
  QFUSE_ASSIGN(request.input, flags.input.get());
  QFUSE_TRY(checkMachine(request.code));
  QFUSE_TRY(readTimingFlags(flags, request));
  QFUSE_TRY(readRoundingFlags(flags, request));
  request.compile.layersOnly = request.input.layersOnly;
  QFUSE_ASSIGN(request.passes, loadExtraPasses(flags.plugins, flags.passes));
  for (const ExtraPasses &extra : request.passes)
    if (extra.after > request.compile.stopAfter.value_or(Stage::ToLlvm))
      return fail("--passes-after {0}: --stop-after ends before that stage",
                  nameOf(extra.after));
  request.compile.depfile = flags.depfile;
  if (!request.input.adapters.empty() && !wantsForward(flags, request.input))
    return fail("--lora is for the commands that take a whole model: compile, "
                "pack, plan and bench");
  request.input.layersOnly |= !wantsForward(flags, request.input);
  request.input.allowsUnmatched = bool(flags.plan);
  request.input.parametersOnly =
      flags.plan && !flags.html && request.input.layersOnly;
  if (flags.activations.getNumOccurrences())
    request.code.activations = flags.activations;
  request.code.cacheBits = flags.cacheBits.getValue();
  request.code.tuning = flags.tuning;
  if (flags.device.getNumOccurrences())
    request.verify.device = flags.device;
  if (flags.seed.getNumOccurrences())
    request.compile.randomSeed = flags.seed;
  if (!flags.stopAfter.empty() && !request.compile.stopAfter)
    return fail("--stop-after '{0}': expected one of {1}",
                flags.stopAfter.getValue(), llvm::join(getStageNames(), ", "));

  if (!flags.tuning.empty() &&
      !(flags.int8Tiles.empty() && flags.f32Tiles.empty()))
    return fail("--tuning goes with neither --int8-tiles nor --f32-tiles");
  if (flags.html && (flags.json || flags.keys))
    return fail("--html goes with neither --json nor --keys");

  bool writesText = flags.plan || flags.compare || request.compile.stopAfter ||
                    flags.emit != Emit::Object;
  if (writesText && flags.output.empty())
    request.compile.output = "-";
  if (((flags.compile || flags.dequantize || flags.tune) && !writesText &&
       (flags.output.empty() || flags.output == "-")) ||
      (flags.pack && flags.output == "-"))
    return fail("-o must name the file to write");
  if (flags.quantize && !request.input.only.empty())
    return fail("quantize writes the whole model\nnote: --set 'PATTERN=skip' "
                "leaves layers dense");
  return request;
}

static Error run(const Flags &flags, const Request &request,
                 StringRef command) {
  Log log(llvm::errs());
  const CompileOptions &writing = request.compile;
  OutputFiles files(flags.force);
  files.protect(request.code.tuning);
  if (flags.pack)
    return pack(request.input,
                {flags.object, writing.output, writing.randomSeed}, log, files);

  if (flags.verify && WeightsFile::recognises(request.input.input))
    return verifyWeights(request.input.input, llvm::outs());
  // A report may link a library, after which the flags are reset.
  bool marksItself = flags.json || flags.html;
  auto writeReport = [&](function_ref<Error(raw_ostream &)> print) -> Error {
    QFUSE_TRY(files.checkReplacing(writing.output));
    std::string text;
    llvm::raw_string_ostream out(text);
    QFUSE_TRY(print(out));
    QFUSE_TRY(marksItself ? files.write(writing.output, text)
                          : files.writeMarked(writing.output, {"# "}, text));
    return files.commit();
  };
  if (flags.compare)
    return writeReport([&](raw_ostream &out) {
      return compare(request.input, request.code, request.compare, log, out);
    });

  mlir::DefaultTimingManager timing;
  mlir::applyDefaultTimingManagerCLOptions(timing);
  mlir::TimingScope root = timing.getRootScope();
  QFUSE_ASSIGN(std::unique_ptr<Compilation> compilation,
               Compilation::open(request.input, log));
  // Freeing a large module op by op would take a tenth of a plan's time.
  llvm::scope_exit keep([&] { llvm::BuryPointer(std::move(compilation)); });
  QFUSE_TRY(compilation->addPasses(request.passes));
  compilation->configurePasses = [&](mlir::PassManager &passes) {
    (void)mlir::applyPassManagerCLOptions(passes);
    passes.enableTiming(root);
  };
  if (!flags.quantize && !flags.bench) // Theirs is a folder.
    QFUSE_TRY(files.checkReplacing(writing.output));
  if (flags.quantize)
    QFUSE_TRY(checkQuantizeOutputs(*compilation, request.quantize, files));
  QFUSE_TRY(prepareRounding(*compilation));
  if (flags.plan || flags.verify || flags.bench || flags.tune)
    QFUSE_TRY(compilation->refuseBareGraph());
  if (flags.plan ? request.plan.html : writing.stopAfter != Stage::Import)
    QFUSE_TRY(compilation->requireLayers(command));
  if (flags.plan)
    return writeReport([&](raw_ostream &out) {
      return printPlan(*compilation, request.code, request.plan, out);
    });
  if (flags.compile)
    return compile(*compilation, request.code, writing, files);
  if (flags.verify)
    return verify(*compilation, request.code, request.verify, llvm::outs());
  if (flags.bench)
    return bench(*compilation, request.code, request.bench, llvm::outs(),
                 files);
  if (flags.tune)
    return tune(*compilation, request.code, request.verify.device,
                flags.threads.getNumOccurrences() ? request.bench.threads : 0,
                writing.output, llvm::outs(), files);
  if (flags.quantize)
    return quantize(*compilation, request.quantize, files);
  return dequantize(*compilation, writing.output, writing.randomSeed, files);
}

/// The command as a shell would take it again.
static std::string quoteCommand(ArrayRef<char *> arguments) {
  SmallVector<std::string> words;
  for (StringRef word : arguments) {
    bool isPlain = llvm::all_of(word, [](char c) {
      return llvm::isAlnum(c) || StringRef("-_=./,:+").contains(c);
    });
    words.push_back(
        isPlain ? word.str()
                : "'" + llvm::join(llvm::split(word, '\''), "'\\''") + "'");
  }
  return llvm::join(words, " ");
}

/// Running out of memory, threads or room is an error like any other, and
/// neither a crash nor a reason to leave partial files behind.
static void reportExhaustion() {
  std::signal(SIGXFSZ, SIG_IGN);
  auto stop = [](void *, const char *reason, bool) {
    llvm::errs() << "error: " << reason << "\n";
    llvm::sys::RunInterruptHandlers();
    _exit(kExitBadInput);
  };
  llvm::install_fatal_error_handler(stop);
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) {
    llvm::reportFatalUsageError("out of memory");
  });
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  reportExhaustion();
  static Flags flags;
  cl::HideUnrelatedOptions({&flags.category, &flags.input.category});
  registerPassesAndStages(); // So that MLIR's flags know their names.
  offerMlirFlags(flags.compile);
  cl::HideUnrelatedOptions({&flags.category, &flags.input.category},
                           flags.compile);
  cl::SetVersionPrinter(
      [](raw_ostream &out) { out << "qfuse " QFUSE_VERSION "\n"; });
  SmallVector<const char *> arguments(argv, argv + argc);
  std::ranges::replace_if(
      arguments, [](StringRef word) { return word == "-h"; }, "--help");
  if (!cl::ParseCommandLineOptions(
          argc, arguments.data(),
          "compiles a quantized checkpoint into one object file\n",
          &llvm::errs()))
    return kExitBadUsage;
  if (cl::SubCommand::getTopLevel())
    return report(fail("expected a subcommand; 'qfuse --help' lists them"),
                  kExitBadUsage);
  if (Error error = refuseLlvmFlags())
    return report(std::move(error), kExitBadUsage);

  if (flags.metadata)
    return report(printMetadata(flags.file, llvm::outs()));
  if (flags.models) {
    TextTable table({"preset", "model"});
    for (const Preset &preset : getPresets())
      table.add({preset.name.str(), preset.description.str()});
    table.print(llvm::outs());
    return 0;
  }
  Expected<Request> request = readFlags(flags);
  if (!request)
    return report(request.takeError(), kExitBadUsage);
  return report(run(flags, *request, quoteCommand({argv, size_t(argc)})));
}
