//go:build !race

package memory

// These differ from the built-in functions only under the race detector.

// CopyRacing copies bytes that their owner may lawfully be changing.
func CopyRacing(dst, src []byte) { copy(dst, src) }

// AppendRacing is CopyRacing as an append.
func AppendRacing(dst, src []byte) []byte { return append(dst, src...) }

// Place copies a peer's bytes into a region.
func Place(dst, src []byte) int { return copy(dst, src) }
