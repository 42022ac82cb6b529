//go:build libiwarp && linux

#include "_cgo_export.h"

const struct iwarp_engine iwarp_engine = {
#define X(name, ...) .name = name,
	IWARP_CALLS(X)
#undef X
};
