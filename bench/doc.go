// Package bench measures RDMA latency and bandwidth. It sees only package verbs,
// so each test runs unchanged on the emulator and on an adapter.
//
// There are three engines, each with a call for either end, and each able to
// face the C program that it replaces:
//
//   - [Suite] is perftest's latency and bandwidth tests, and two on plain TCP.
//   - [PingPong] and [ServePingPong] are the classic rdma_cm ping-pong.
//   - [RPing] and [ServeRPing] are librdmacm's rping.
//
// An error matches [verbs.ErrInvalid] if a setting is out of range, and
// [verbs.ErrDisconnected] or [verbs.ErrConnectionLost] if the peer went away. Its
// text names settings by the iwarp command's flags.
//
// A test gives a [Result] for each message size. A [Report] holds them with the
// backend, settings and host that produced them, and is written as JSON, as CSV
// or in Go's benchmark format. [ReadReports] reads those files and perftest's.
// [Compare] holds one run to another, and [CompareSweeps] does so for repeated runs.
package bench
