// Package mpa is Marker PDU Aligned framing, which carries DDP segments in a
// TCP stream: the setup frames and their negotiation (RFC 5044 §7.1, RFC 6581),
// and FPDUs with their CRCs and markers (RFC 5044 §4).
//
// It does no I/O. Encoders append to the caller's buffer, and parsers return
// parts of their input, which are valid for as long as that is.
//
// The [Decoder] reads the stream in order, so it checks markers but does not
// need them. Revision 0, the RDMA Consortium's dialect, is refused.
package mpa
