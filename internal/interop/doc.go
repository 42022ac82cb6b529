// Package interop holds the tests that need a real RDMA device: the emulator
// against Linux siw and stock programs, and the cgo backend.
//
// They skip unless RDMA_ADDR is a local address of such a device. On a machine
// with none, "testdata/lab/lab test" runs them in a guest. See docs/interop.md.
package interop
