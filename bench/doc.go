// Package bench measures RDMA latency and bandwidth. It sees only package verbs,
// so each test runs unchanged on the emulator and on an adapter.
//
// A test gives a [Result] for each message size. A [Report] holds them with the
// backend, settings and host that produced them, and is written as JSON, as CSV
// or in Go's benchmark format.
package bench
