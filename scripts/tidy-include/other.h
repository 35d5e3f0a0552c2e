/* A second generated header, like model.h. */
#include "qfuse/ABI/Api.h"

extern const qfuse_module other_module;
