// Package verbs is the API that RDMA programs are written against. It holds
// interfaces, values and errors, and no backend: iwarp.Open returns a
// [Provider] for the emulator or for real adapters.
//
// The nouns are those of libibverbs: [Device], [PD], [MR], [MW], [CQ], [QP],
// [SRQ], work requests ([SendWR], [RecvWR]) and [Completion]. Connections
// follow rdma_cm: [Provider.Resolve] or [Listener.Next] gives an [Endpoint],
// whose address decides the device. [Dial] and [Accept] are the short path,
// and return a [Conn] that owns its queues and has flow control.
//
// On RoCE and InfiniBand, [PD.CreateQP] also makes QPs that have no endpoint. They
// connect by number, with [QP.Addr] and [QP.Connect], or send datagrams.
//
// # Rules
//
// A Send that finds no receive ends the connection, so post receives before
// connecting or accepting. Between QPs that connect by number it is retried.
//
// Posting copies the descriptors, but a buffer belongs to the device until its
// work request completes, unless it was sent [Inline]. A queue slot is free
// again once its completion has been polled; for [Unsignaled] work, once a
// later completion of that queue has been.
//
// The completion of a Send or Write says that the buffer is free, not that the
// peer has the data. Only a Read or an atomic proves that the peer acted.
//
// When a connection fails or ends, all its work completes in order with
// [StatusFlushed], signaled or not, and so does work that is posted later. The
// request at fault carries its own status, and [QP.Err] keeps the cause.
//
// All objects are safe for concurrent use. PostSend, PostRecv, Poll and Wait do
// not allocate when they succeed. Close can be repeated and wakes blocked calls
// with [ErrClosed]. Closing an object that another still uses fails with
// [ErrBusy].
//
// The interfaces are implemented only by this module and can gain methods.
package verbs
