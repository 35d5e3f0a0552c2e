//===- QemuRunner.cpp - Compiled layers, run under qemu-user --------------===//

#include "qfuse/Measure/Runner.h"

#include "qfuse/Support/Embedded.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Program.h"

using namespace qfuse;

namespace {

/// Its program is Programs/calls.c.
class QemuRunner : public Runner {
public:
  QemuRunner(ModelImage image, TemporaryFolder folder)
      : Runner(std::move(image)), folder(std::move(folder)) {}

  Error link();
  Error run(const RunVariant &variant, const Layer &layer,
            MutableArrayRef<LinearCall> calls) override;

private:
  /// Returns what the command wrote to stdout.
  Expected<std::string> execute(ArrayRef<StringRef> command, StringRef input);

  TemporaryFolder folder;
  std::string qemu;
};

} // namespace

template <typename T>
static StringRef bytesOfArray(ArrayRef<T> values) {
  return {reinterpret_cast<const char *>(values.data()),
          values.size() * sizeof(T)};
}

static Expected<std::string> findProgram(const Twine &name,
                                         const CpuFamily &family) {
  if (llvm::ErrorOr<std::string> path =
          llvm::sys::findProgramByName(name.str()))
    return *path;
  return fail("running {0} code here needs {1}, which is not on PATH\nnote: "
              "Debian's packages are qemu-user, gcc-{0}-linux-gnu and the C "
              "library that it recommends",
              family.name, name.str());
}

Expected<std::string> QemuRunner::execute(ArrayRef<StringRef> command,
                                          StringRef input) {
  QFUSE_ASSIGN(std::string in, folder.write("stdin", input));
  QFUSE_ASSIGN(std::string out, folder.write("stdout", ""));
  QFUSE_ASSIGN(std::string log, folder.write("stderr", ""));
  std::string problem;
  if (llvm::sys::ExecuteAndWait(command.front(), command, std::nullopt,
                                {in, out, log}, 0, 0, &problem) == 0)
    return readFile(out);
  QFUSE_ASSIGN(std::string messages, readFile(log));
  return fail("{0} failed: {1}", command.front(),
              StringRef(messages + problem).trim());
}

Error QemuRunner::link() {
  const CpuFamily &family = image.platform->getFamily();
  StringRef arch = llvm::Triple::getArchTypeName(family.arch);
  QFUSE_ASSIGN(qemu, findProgram("qemu-" + arch, family));
  QFUSE_ASSIGN(std::string compiler,
               findProgram(arch + "-linux-gnu-gcc", family));
  QFUSE_TRY(folder.write("qfuse.h", makeApiHeader()).takeError());
  QFUSE_ASSIGN(std::string source,
               folder.write("calls.c", getProgramFile("calls.c")));
  QFUSE_ASSIGN(std::string object, folder.write("model.o", image.object));
  return execute({compiler, "-static", source, object, "-lm", "-lpthread", "-o",
                  folder.locate("calls")},
                 "")
      .takeError();
}

Error QemuRunner::run(const RunVariant &variant, const Layer &layer,
                      MutableArrayRef<LinearCall> calls) {
  QFUSE_ASSIGN(std::string weights,
               folder.write("model.qfw", llvm::toStringRef(image.file())));
  std::string input;
  size_t outputBytes = 0;
  for (const LinearCall &call : calls) {
    input += bytesOfArray<int64_t>(
        {call.rows, std::ssize(call.x), std::ssize(call.y)});
    input += bytesOfArray<float>(call.x);
    outputBytes += call.y.size() * sizeof(float);
  }
  QFUSE_ASSIGN(std::string output,
               execute({qemu, "-cpu", variant.qemuCpu, folder.locate("calls"),
                        weights, variant.name, layer.names[0]},
                       input));
  if (output.size() != outputBytes)
    return fail("{0} gave {1} of {2} bytes", qemu, output.size(), outputBytes);
  const char *next = output.data();
  for (LinearCall &call : calls) {
    std::memcpy(call.y.data(), next, call.y.size() * sizeof(float));
    next += call.y.size() * sizeof(float);
  }
  return Error::success();
}

Expected<std::unique_ptr<Runner>> qfuse::makeQemuRunner(ModelImage image) {
  QFUSE_ASSIGN(TemporaryFolder folder, TemporaryFolder::create());
  auto runner =
      std::make_unique<QemuRunner>(std::move(image), std::move(folder));
  QFUSE_TRY(runner->link());
  return runner;
}
