// Package ddp is Direct Data Placement (RFC 5041): segment headers (§4), the
// cutting of messages into segments (§5.2), and the checks that decide whether
// and where a segment is placed (§7.1).
//
// It does no I/O and holds no memory. The checks give an offset, and the
// caller moves the bytes.
//
// It is for MPA over TCP, which keeps segments in order. So each untagged queue
// takes one message at a time, with no gaps.
package ddp
