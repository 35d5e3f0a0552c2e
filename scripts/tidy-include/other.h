/* A second generated header, like model.h. */
#include "qfuse/ABI/Api.h"
#include "qfuse/ABI/TextApi.h"

extern const qfuse_module other_module;
