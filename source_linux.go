package iwarp

import (
	"embed"
	"io/fs"
)

// An embed pattern cannot leave files out, so these name the endings that a test
// does not have: *[^t].go is most files, and those that end in "t" need *[^s]t.go,
// *[^e]st.go, *[^t]est.go or *[^_]test.go. Each pattern must match some file.
// The tests of cmd/internal/clib name any file that is missing.
//
//go:embed go.mod go.sum *[^t].go
//go:embed [demrv]*/*[^t].go [demrv]*/*[^s]t.go [demrv]*/*[^e]st.go
//go:embed emul/*/*[^t].go emul/*/*[^s]t.go emul/*/*[^_]test.go
//go:embed [emv]*/internal/*/*[^t].go [ev]*/internal/*/*[^s]t.go emul/internal/*/*[^e]st.go mpa/internal/*/*.s
//go:embed internal/*/*[^t].go internal/*/*[^s]t.go cmd/internal/backend/*[^t].go
//go:embed cmd/libiwarp/internal/*/*[^t].go
//go:embed cmd/libiwarp/*[^t].go cmd/libiwarp/*[^s]t.go cmd/libiwarp/*[^e]st.go cmd/libiwarp/*.[ch] cmd/libiwarp/front/*.[ch]
var source embed.FS

// LibrarySource gives the files from which "iwarp exec --build" compiles the C
// library, so that the command needs no clone. Only this folder can embed them all.
// Their names and contents may change in any release, and a program that does not
// call this does not carry them.
func LibrarySource() fs.FS { return source }
