/* A CUDA driver whose GPU has no memory. It prints the module that it is given.
 */

#include <stdio.h>

#ifndef INIT
#define INIT 0
#endif
#ifndef MAJOR
#define MAJOR 9
#endif

/* NOLINTBEGIN(readability-identifier-naming): the driver's names. */
#define RETURNS(function, result)                                              \
  int function(void) { return result; }
RETURNS(cuInit, INIT)
RETURNS(cuDeviceGet, 0)
RETURNS(cuDevicePrimaryCtxRetain, 0)
RETURNS(cuDevicePrimaryCtxRelease_v2, 0)
RETURNS(cuCtxGetCurrent, 0)
RETURNS(cuCtxGetDevice, 0)
RETURNS(cuCtxPushCurrent_v2, 0)
RETURNS(cuCtxPopCurrent_v2, 0)
RETURNS(cuCtxSynchronize, 0)
RETURNS(cuModuleUnload, 0)
RETURNS(cuModuleGetFunction, 0)
RETURNS(cuFuncSetAttribute, 0)
RETURNS(cuMemAlloc_v2, 2)
RETURNS(cuMemFree_v2, 1)
RETURNS(cuMemAllocAsync, 2)
RETURNS(cuMemFreeAsync, 1)
RETURNS(cuMemcpyHtoD_v2, 1)
RETURNS(cuMemcpyDtoH_v2, 1)
RETURNS(cuLaunchKernel, 1)

int cuGetErrorString(int result, const char **text) {
  *text = "the mock's error";
  return 0;
}
int cuDeviceGetName(char *name, int size) {
  return snprintf(name, size, "a mock") < 0;
}
int cuDeviceGetAttribute(int *value, int attribute) {
  *value = attribute == 75 ? MAJOR : 0;
  return 0;
}
int cuModuleLoadData(void **module, const char *image) {
  *module = stdout;
  return printf("%.200s\n", image) < 0;
}
/* NOLINTEND(readability-identifier-naming) */
