package iwarp

import (
	"embed"
	_ "unsafe" // for go:linkname
)

// source is what the C library is built from, so that an installed iwarp can
// build it with no clone at hand. Only this folder can embed it all.
// cmd/internal/clib links to the variable by name, which keeps it out of the API,
// and lets the linker drop it from every other program.
//
//go:embed go.mod go.sum *.go mpa/*.go mpa/internal/*/* ddp/*.go rdmap/*.go verbs/*.go emul/*.go emul/*/*.go emul/internal/*/*.go
//go:embed internal/*/*.go cmd/internal/backend/*.go cmd/libiwarp/*.go cmd/libiwarp/*.[ch] cmd/libiwarp/front/*.[ch]
//go:linkname source
var source embed.FS //nolint:unused // linked by name
