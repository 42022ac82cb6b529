// Package rdmap is the Remote Direct Memory Access Protocol (RFC 5040) with its
// extensions for atomics and immediate data (RFC 7306).
//
// It has the messages and their encodings, [Terminate] in the RFC's form and in
// that of Linux siw, and [Stream], the state of one connection: sequence
// numbers, the requests outstanding in each direction, the ready-to-receive
// exchange (RFC 6581 §9.2), and every check on what arrives.
//
// It does no I/O and holds no application memory. A Stream says where a payload
// belongs, and its caller moves the bytes.
package rdmap
