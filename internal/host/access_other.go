//go:build !unix

package host

// denied cannot tell here, where only a copy has device nodes.
func denied(string) bool { return false }
