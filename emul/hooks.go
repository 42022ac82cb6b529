package emul

import (
	"net/netip"

	"github.com/goiwarp/iwarp/verbs"
)

// Hooks are called as the emulator works. Any may be nil. They run on whichever
// goroutine does the work, possibly several at once and with locks held, so
// they must not block, and of the emulator's objects they may call only what
// describes one: Attr, Device, Num, Config, Depth, Bytes, LKey, SGE, Remote,
// Addr, LocalAddr and RemoteAddr.
type Hooks struct {
	// Tap is called for each transport connection, before its first byte. It may
	// return nil.
	Tap func(local, remote netip.AddrPort, initiator bool) Tap

	// Dropped is called when a listener drops a client that the program never sees.
	// For one that does not speak iWARP, err matches mpa.ErrFrame.
	Dropped func(remote netip.AddrPort, err error)

	// Created is called with each new PD, MR, MW, AH, CQ, CompChannel, SRQ, QP,
	// Listener and Endpoint, on the caller's goroutine. An error fails the call,
	// and Closed follows for every hook.
	Created func(object any) error
	// Closed is called once for each, when it is closed. byProvider is set if the
	// program left that to Provider.Close.
	Closed func(object any, byProvider bool)

	// Posting is called as QP.PostSend starts, with no lock held. Alone among the
	// hooks, it may call Fail.
	Posting func(dev verbs.Device, qp verbs.QP, wrs []verbs.SendWR)
	// PostSend and PostRecv are called on the caller's goroutine for each valid
	// request that its queue has room for. An error refuses the request, so a hook
	// that tracks requests goes after any that refuses them. The queue of a
	// receive is a verbs.QP or a verbs.SRQ. Requests are numbered from 0 in each
	// queue.
	PostSend func(qp verbs.QP, seq uint64, wr *verbs.SendWR) error
	PostRecv func(queue any, seq uint64, wr *verbs.RecvWR) error
	// Retire is called as each request finishes, signaled or not, before its
	// completion can be polled. Returning another status in place of StatusOK
	// fails the request and its QP.
	Retire func(r Retired) verbs.Status
	// Polled is called for each completion as Poll or Wait hands it out.
	Polled func(r Retired)
	// Observed is called when the program may learn without a completion that
	// work has finished: in each Peek, and once the QP has ended and flushed.
	Observed func(qp verbs.QP)
	// Placing is called before a peer's message changes the program's memory b.
	Placing func(b []byte)

	// Refuse is called on RoCE and InfiniBand as a message is about to take a receive.
	// Returning true treats it as if none were posted: an RC message is retried, and
	// any other is lost.
	Refuse func(qp verbs.QP) bool

	// Hazard reports something that a peer or the program did, which some
	// devices forgive and others punish.
	Hazard func(qp verbs.QP, h Hazard)

	// Notified is called when an armed CQ fires, and Event for an asynchronous
	// event, for programs that can spare no goroutine to wait. Returning true
	// takes it: the CompChannel or Device.NextEvent then does not get it.
	Notified func(cq verbs.CQ) bool
	Event    func(dev verbs.Device, ev verbs.Event) bool
}

// A Tap sees the bytes of one transport connection, in order. Its calls are
// never concurrent, and must not keep the slices.
type Tap interface {
	Sent(b []byte)
	Received(b []byte)
	// Closed reports that this side, or the peer, closed its direction or reset
	// the connection. The call for this side is always made.
	Closed(byPeer, reset bool)
}

// Retired describes a work request that has finished.
type Retired struct {
	QP     verbs.QP
	Recv   bool   // it was a receive, from the QP's SRQ if it has one
	Seq    uint64 // as given to the post hook
	Status verbs.Status
}

// A Hazard is a way in which a program relies on a device's leniency.
type Hazard uint8

const (
	// HazardUnsignaledFull is a post to a send queue that is full of unsignaled
	// work, which no completion will ever free on an adapter.
	HazardUnsignaledFull Hazard = iota + 1
	// HazardSendFirst is a responder with work to send, no RTR agreed, and
	// nothing heard from the initiator 100 ms after accepting.
	HazardSendFirst
	// HazardNoReceive is a Send that arrived before its receive was posted. On RoCE
	// and InfiniBand it is one only if the sender allows no RNR retry.
	HazardNoReceive
	// HazardDropped is a UC or UD message that is lost because no receive was posted.
	HazardDropped
)

// workHooks are the hooks that run for each work request, without those that are
// nil, so that a provider pays only for the ones in use.
type workHooks struct {
	posting  []func(verbs.Device, verbs.QP, []verbs.SendWR)
	postSend []func(verbs.QP, uint64, *verbs.SendWR) error
	postRecv []func(any, uint64, *verbs.RecvWR) error
	retire   []func(Retired) verbs.Status
	polled   []func(Retired)
	observed []func(verbs.QP)
	placing  []func([]byte)
	refuse   []func(verbs.QP) bool
}

func collectWorkHooks(all []Hooks) (w workHooks) {
	for _, h := range all {
		w.posting = appendIf(w.posting, h.Posting, h.Posting != nil)
		w.postSend = appendIf(w.postSend, h.PostSend, h.PostSend != nil)
		w.postRecv = appendIf(w.postRecv, h.PostRecv, h.PostRecv != nil)
		w.retire = appendIf(w.retire, h.Retire, h.Retire != nil)
		w.polled = appendIf(w.polled, h.Polled, h.Polled != nil)
		w.observed = appendIf(w.observed, h.Observed, h.Observed != nil)
		w.placing = appendIf(w.placing, h.Placing, h.Placing != nil)
		w.refuse = appendIf(w.refuse, h.Refuse, h.Refuse != nil)
	}
	return w
}

func appendIf[T any](list []T, v T, ok bool) []T {
	if ok {
		return append(list, v)
	}
	return list
}
