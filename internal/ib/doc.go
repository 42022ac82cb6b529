// Package ib is InfiniBand's transport, which RoCE shares: its packets, and the
// rules by which a requester and a responder number, accept and acknowledge them.
// It has no sockets, goroutines or clocks. Sections are those of the InfiniBand
// Architecture Specification, volume 1.
package ib
