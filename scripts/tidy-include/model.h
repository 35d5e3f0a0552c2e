/* Stands in for a generated header, so that clang-tidy can read C programs. */
#include "qfuse/ABI/Api.h"
#include "qfuse/ABI/TextApi.h"

#include "qfuse/ABI/AdapterApi.h"
#include "qfuse/ABI/EmbedApi.h"

extern const qfuse_module model_module;
