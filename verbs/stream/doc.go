// Package stream runs net.Conn and net.Listener over any verbs backend, so that
// code written for TCP, such as net/http, crypto/tls and gRPC, runs over RDMA.
//
// [Listen] gives a net.Listener, and [Dialer.DialContext] fits http.Transport.
// Both ends must use this package. It needs only Sends, Writes and Reads, so it
// works on every device.
//
// A connection behaves as a TCP one does. Write returns once its bytes are on
// their way, and blocks only while the peer's window is full. Read returns
// io.EOF only after the peer has called Close or CloseWrite, and an error if the
// connection ends in any other way. Either side may speak first.
//
// docs/stream.md has the limits and the wire format.
package stream
