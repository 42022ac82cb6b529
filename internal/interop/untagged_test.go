//go:build !ibverbs

package interop

const haveIbv = false
