// Package ibv runs the verbs API on real devices, through libibverbs and
// librdmacm: iWARP, RoCE and InfiniBand adapters, and Linux siw and rxe.
//
// It is empty unless built on Linux with cgo and "-tags ibverbs", which needs
// the two libraries' headers (Debian: libibverbs-dev and librdmacm-dev).
// Programs normally reach it through iwarp.Open.
//
// # Where devices differ
//
// The package keeps its own record of every work request. So on every device a
// queue slot is free only once its completion has been polled, work that is
// posted after a failure is flushed, and a QP on an SRQ reports EventQPLastWR.
// The order and the statuses of completions are the device's own.
//
// Chelsio adapters honour Fence only on Sends. The package holds any other
// fenced request, and those behind it, until the Reads before it have completed.
// It learns that from the program's polls, or from its own, at most 20 ms apart.
// These adapters also draw each connection's IRD from one pool, as much as the
// peer has ORD. So Connect's default depths are the pool divided by the number
// of QPs that the adapter can have.
//
// Intel adapters in iWARP mode do not tell the depths in a request, and ignore
// those given to Accept. Endpoint.Info has the outcome.
//
// The objects of a device that has been removed can be closed. libibverbs keeps
// its own memory for them, unless RDMAV_ALLOW_DISASSOC_DESTROY is set.
//
// libibverbs does not show a Terminate. A connection that the peer terminates
// ends with whatever status or event the device gives, and on siw, which gives
// neither, with ErrDisconnected. An iWARP device does not say whether the peer
// rejected a connection without private data or merely hung up: both are a
// RejectError.
//
// An adapter does not say why a request got no answer, so the error of
// StatusRetryExceeded lists the usual causes. On RoCE the kernel looks for the
// peer's Ethernet address during QP.Connect and PD.CreateAH, which fail if no
// host has the GID. Reset of a QP on an SRQ first waits for the device to give
// back the receive that the QP may hold: up to a second on one that never says so.
//
// The kernel cannot abandon an iWARP handshake. Connect returns when its
// context ends, but closing that endpoint may wait until the device gives up:
// 10 s on siw.
//
// librdmacm keeps two descriptors for each adapter until the process exits.
package ibv
