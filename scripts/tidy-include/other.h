/* A second generated header, like model.h. */
#include "qfuse/ABI/Api.h"
#include "qfuse/ABI/TextApi.h"

#include "qfuse/ABI/AdapterApi.h"
#include "qfuse/ABI/EmbedApi.h"

extern const qfuse_module other_module;
