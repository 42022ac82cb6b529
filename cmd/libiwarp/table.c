//go:build libiwarp && linux

#include "_cgo_export.h"

const struct iwarp_engine iwarp_engine_calls = {
	.build = IWARP_BUILD,
	.context_size = sizeof(struct verbs_context),
#define X(name, ...) .name = name,
	IWARP_CALLS(X)
#undef X
};
