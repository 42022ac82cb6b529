//go:build ibverbs

package interop

const haveIbv = true
