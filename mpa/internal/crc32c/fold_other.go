//go:build !amd64 || purego

package crc32c

func fold(crc uint32, p []byte) (uint32, []byte) { return crc, p }
