/* Stands in for a generated header, so that clang-tidy can read C programs. */
#include "qfuse/ABI/Api.h"

extern const qfuse_module model_module;
