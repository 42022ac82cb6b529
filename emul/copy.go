//go:build !race

package emul

// These differ only under the race detector.

func copyRacing(dst, src []byte)          { copy(dst, src) }
func appendRacing(dst, src []byte) []byte { return append(dst, src...) }
func place(dst, src []byte) int           { return copy(dst, src) }
