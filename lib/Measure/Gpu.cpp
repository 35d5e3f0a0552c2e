//===- Gpu.cpp - A GPU, or the simulator in its place ---------------------===//

#include "qfuse/Measure/Gpu.h"

#include "qfuse/ABI/Abi.h"
#include "qfuse/Runtime/CudaDriver.h"
#include "qfuse/Simulator/Hooks.h"
#include "qfuse/Support/Embedded.h"
#include "qfuse/Support/Files.h"
#include "llvm/Support/Path.h"

#include <dlfcn.h>

using namespace qfuse;

// LLVM's own loader would make these libraries' symbols global, and the two
// have the same ones.

Expected<std::string> qfuse::findGpu(const GpuArchitecture &architecture) {
  using runtime::CudaDriver;
  void *driver = dlopen(runtime::kCudaDriver, RTLD_NOW);
  if (!driver)
    return fail("there is no CUDA driver");
  auto call = [&]<typename... Arguments>(const char *name,
                                         Arguments... arguments) {
    auto *function =
        reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
    return function && function(arguments...) == 0;
  };
  char name[256] = {};
  int device = 0, major = 0, minor = 0;
  if (!call("cuInit", 0U) || !call("cuDeviceGet", &device, 0) ||
      !call("cuDeviceGetName", &name[0], int(sizeof(name) - 1), device) ||
      !call("cuDeviceGetAttribute", &major, CudaDriver::kCapabilityMajor,
            device) ||
      !call("cuDeviceGetAttribute", &minor, CudaDriver::kCapabilityMinor,
            device))
    return fail("the CUDA driver finds no GPU");
  if (10 * major + minor < architecture.capability)
    return fail("{0} is too old for {1}", StringRef(name), architecture.name);
  return name;
}

Error qfuse::loadSimulator() {
  QFUSE_ASSIGN(TemporaryFolder folder, TemporaryFolder::create());
  QFUSE_ASSIGN(std::string path,
               folder.write(simulator::kLibraryName,
                            getProgramFile(simulator::kLibraryName)));
  // An object that asks for it by name will now find it loaded.
  if (!dlopen(path.c_str(), RTLD_NOW))
    return fail("cannot load the simulator: {0}", dlerror());
  return Error::success();
}

Error qfuse::writeSimulator(OutputFiles &files, StringRef folder) {
  llvm::SmallString<128> path(folder);
  llvm::sys::path::append(path, simulator::kLibraryName);
  files.adopt(path); // It exports CUDA's symbols, but its name is ours.
  return files.write(path, getProgramFile(simulator::kLibraryName));
}

Expected<std::vector<int64_t>>
qfuse::chooseRowsForLaunches(const Layer &layer) {
  QFUSE_ASSIGN(std::vector<LaunchOp> launches, layer.getLaunches());
  std::vector<int64_t> rows = {1};
  for (LaunchOp launch : launches)
    if (std::optional<int64_t> most = launch.getMaxRows())
      rows.insert(rows.end(), {*most, *most + 1});
  return rows;
}
