/* A CUDA driver whose GPU has no memory. It prints each module that it is
 * given. The test defines its other functions, which all succeed.
 */

#include <stdio.h>

#ifndef INIT
#define INIT 0
#endif
#ifndef MAJOR
#define MAJOR 9
#endif

/* NOLINTBEGIN(readability-identifier-naming): the driver's names. */
int cuInit(void) { return INIT; }
int cuDriverGetVersion(int *version) {
  *version = 12000;
  return 0;
}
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
int cuMemGetInfo_v2(size_t *free, size_t *total) {
  *free = 0;
  *total = 1000;
  return 0;
}
int cuModuleLoadData(void **module, const char *image) {
  *module = stdout;
  return printf("%.200s\n", image) < 0;
}
/* NOLINTEND(readability-identifier-naming) */
