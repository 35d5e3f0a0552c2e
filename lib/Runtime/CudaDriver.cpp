//===- CudaDriver.cpp - The CUDA driver, found at run time ----------------===//

#include "qfuse/Runtime/CudaDriver.h"

#include "qfuse/Runtime/System.h"

using namespace qfuse::runtime;

qfuse_status CudaDriver::load(const char *name) {
  void *library = nullptr;
  if (const char *problem = openLibrary(name, library))
    return fail(QFUSE_NO_DEVICE, "cannot load the CUDA driver: ", problem);
  const char *missing = nullptr;
  auto find = [&]<typename Function>(Function &function, const char *symbol) {
    function = reinterpret_cast<Function>(findSymbol(library, symbol));
    missing = function ? missing : symbol;
  };
  find(init, "cuInit");
  find(getVersion, "cuDriverGetVersion");
  find(getErrorString, "cuGetErrorString");
  find(getDevice, "cuDeviceGet");
  find(getName, "cuDeviceGetName");
  find(getAttribute, "cuDeviceGetAttribute");
  find(retainPrimaryContext, "cuDevicePrimaryCtxRetain");
  find(releasePrimaryContext, "cuDevicePrimaryCtxRelease_v2");
  find(getContext, "cuCtxGetCurrent");
  find(getContextDevice, "cuCtxGetDevice");
  find(pushContext, "cuCtxPushCurrent_v2");
  find(popContext, "cuCtxPopCurrent_v2");
  find(synchronize, "cuCtxSynchronize");
  find(loadModule, "cuModuleLoadData");
  find(unloadModule, "cuModuleUnload");
  find(getFunction, "cuModuleGetFunction");
  find(setFunctionAttribute, "cuFuncSetAttribute");
  find(allocate, "cuMemAlloc_v2");
  find(free, "cuMemFree_v2");
  find(allocateInStream, "cuMemAllocAsync");
  find(freeInStream, "cuMemFreeAsync");
  find(allocateOnHost, "cuMemAllocHost_v2");
  find(freeOnHost, "cuMemFreeHost");
  find(measureMemory, "cuMemGetInfo_v2");
  find(copy, "cuMemcpyAsync");
  find(createStream, "cuStreamCreate");
  find(destroyStream, "cuStreamDestroy_v2");
  find(awaitStream, "cuStreamSynchronize");
  find(beginCapture, "cuStreamBeginCapture_v2");
  find(endCapture, "cuStreamEndCapture");
  find(instantiate, "cuGraphInstantiateWithFlags");
  find(destroyGraph, "cuGraphDestroy");
  find(destroyInstance, "cuGraphExecDestroy");
  find(launchGraph, "cuGraphLaunch");
  find(launch, "cuLaunchKernel");
  if (missing)
    return fail(QFUSE_NO_DEVICE, "the CUDA driver is too old: it lacks ",
                missing);
  return check(init(0), "cannot start the CUDA driver") == QFUSE_OK
             ? QFUSE_OK
             : QFUSE_NO_DEVICE;
}

qfuse_status CudaDriver::check(int result, const char *doing) const {
  constexpr int kOutOfMemory = 2, kUnsupportedPtxVersion = 222;
  if (result == 0)
    return QFUSE_OK;
  const char *text = nullptr;
  getErrorString(result, &text);
  return fail(result == kOutOfMemory             ? QFUSE_NO_RESOURCES
              : result == kUnsupportedPtxVersion ? QFUSE_NO_DEVICE
                                                 : QFUSE_DEVICE_ERROR,
              doing, ": ",
              text ? text : "an error that the driver does not name");
}
