/* Stands in for a generated header, so that clang-tidy can read C programs. */
#include "qfuse/ABI/Api.h"
#include "qfuse/ABI/TextApi.h"

extern const qfuse_module model_module;
