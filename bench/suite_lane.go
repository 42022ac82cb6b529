package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

// A session is one end of an RDMA test: a control connection and a lane for
// each QP, all of which complete on one CQ.
type session struct {
	*trial
	conn  *verbs.Conn
	cq    verbs.CQ
	srq   verbs.SRQ
	lanes []*lane
	byQP  map[verbs.QP]*lane
	wcs   [64]verbs.Completion
	// scratch serves Verify: it is what a Read's target holds, or room for a copy.
	scratch []byte
	serving meter

	abort  context.CancelCauseFunc
	over   <-chan struct{}
	guards sync.WaitGroup
}

// A lane is a data connection with its memory.
type lane struct {
	index    uint64
	ep       verbs.Endpoint
	qp       verbs.QP
	receives interface {
		PostRecv([]verbs.RecvWR) (int, error)
	}
	// local is the source of Sends and Writes, and the sink of Reads and atomics.
	// exposed is what the peer's requests reach. credits is for SendBW only.
	local, exposed, credits verbs.MR
	advertised              verbs.MR
	peer                    verbs.Remote
	inbox                   []verbs.SGE // the receive buffers
	canRead                 bool

	// These count messages since the connection was made.
	posted, received int64
	flow
}

// The ID of a work request holds, from the bottom, its purpose, its lane, and
// a count or the index of a buffer.
const (
	forData = iota
	forReceive
	forProbe
	forCredit

	purposeBits = 2
	laneBits    = 14
)

func (l *lane) id(purpose uint64, n int64) uint64 {
	return (uint64(n)<<laneBits|l.index)<<purposeBits | purpose
}

func (s *session) parseID(id uint64) (purpose uint64, l *lane, n int64) {
	return id & (1<<purposeBits - 1), s.lanes[id>>purposeBits&(1<<laneBits-1)], int64(id >> (purposeBits + laneBits))
}

// spareRequests is room in a send queue for a probe and a credit.
const spareRequests = 2

// probeSink is room at the end of a lane's local memory for what a probe reads.
const probeSink = 64

// requestsPerMessage is 2 where each Write is checked by reading it back.
func (s *Suite) requestsPerMessage() int {
	if s.Verify && s.Test == WriteBW {
		return 2
	}
	return 1
}

// completesEarly reports whether a Send or Write can complete before the peer has
// it. On RoCE and InfiniBand it waits for an acknowledgement.
func (s *session) completesEarly() bool {
	ep := s.conn.Endpoint
	return ep.Device().Attr().Transport == verbs.IWARP || ep.Info().MPA.Revision != 0 // whatever profile the emulator has
}

// retriesSends reports whether a Send that finds no receive is tried again. Off
// iWARP perftest counts on that, and neither gives nor takes credit.
func (s *session) retriesSends() bool { return s.ctl.Stock && !s.completesEarly() }

func (s *session) rnrRetries() int {
	const forEver = 7
	if s.retriesSends() {
		return forEver
	}
	return verbs.None
}

func (s *Suite) sendDepth() int { return s.TxDepth*s.requestsPerMessage() + spareRequests }

// recvDepth is even, because perftest's sender takes it to be.
func (s *Suite) recvDepth() int { return max(s.RxDepth+s.RxDepth%2, 1) }

// slots says through how many buffers, how far apart, messages of a size walk.
// As in perftest, small ones spread over a page so as not to share a cache line.
func (s *Suite) slots(size, cycle, line int) (n, stride int) {
	stride = (size + line - 1) / line * line
	switch {
	case s.Test.Latency():
		return 1, stride
	case s.Verify:
		return s.TxDepth, stride
	}
	return max(cycle/stride, 1), stride
}

// span is how many bytes the slots of any size cover.
func (s *Suite) span(cycle, line int) int {
	n, stride := s.slots(s.Size, cycle, line)
	return max(n*stride, cycle)
}

func (s *session) allocate() (err error) {
	dev := s.conn.Endpoint.Device()
	if err = s.checkDevice(dev.Attr()); err != nil {
		return err
	}
	if err = s.reserve(s.ctl.Cycle, s.ctl.Line); err != nil { // the peer may have asked for larger buffers
		return err
	}
	if s.cq, err = dev.CreateCQ(verbs.CQConfig{Depth: s.QPs * (s.sendDepth() + s.recvDepth())}); err != nil {
		return err
	}
	if s.SRQ {
		// Each QP's credit stands for a full queue, so the shared one holds them all.
		s.byQP = map[verbs.QP]*lane{}
		s.srq, err = s.conn.PD.CreateSRQ(verbs.SRQConfig{Depth: s.QPs * s.recvDepth()})
	}
	if s.Verify {
		s.scratch = make([]byte, s.span(s.ctl.Cycle, s.ctl.Line))
		fillPayload(s.scratch, 0, !s.client)
	}
	return err
}

// newLane gives an endpoint its QP and memory. On failure, close the lane.
func (s *session) newLane(ep verbs.Endpoint) (l *lane, err error) {
	l = &lane{index: uint64(len(s.lanes)), ep: ep}
	l.qp, err = ep.CreateQP(s.conn.PD, verbs.QPConfig{
		SendCQ: s.cq, SRQ: s.srq, SendDepth: s.sendDepth(), RecvDepth: s.recvDepth(), MaxInline: s.Inline,
	})
	if err != nil {
		return l, err
	}
	const writable = verbs.LocalWrite | verbs.RemoteWrite
	if l.local, err = s.conn.PD.Alloc(s.span(s.ctl.Cycle, s.ctl.Line)*s.requestsPerMessage()+probeSink, writable); err != nil {
		return l, err
	}
	// Memory that was never written is one shared page of zeros, which flatters a copy.
	fillPayload(l.local.Bytes(), 0, s.client)

	size, access, buffers := s.span(s.ctl.Cycle, s.ctl.Line), writable|verbs.RemoteRead, 1
	switch {
	case s.Test.atomic():
		access |= verbs.RemoteAtomic
	case s.Test.sends() && s.Verify:
		buffers = s.recvDepth()
		size = buffers * s.Size
	}
	if l.exposed, err = s.conn.PD.Alloc(size, access); err != nil {
		return l, err
	}
	l.advertised = l.exposed
	if s.opcode() == verbs.OpRead {
		fillPayload(l.exposed.Bytes(), 0, s.client)
	}
	if s.Test == SendBW {
		if l.credits, err = s.conn.PD.Alloc(creditRegion, writable|verbs.RemoteRead); err != nil {
			return l, err
		}
		l.advertised = l.credits
	}
	if !s.Test.sends() {
		return l, nil
	}
	for i := range buffers {
		l.inbox = append(l.inbox, verbs.SGE{Buf: l.exposed.Bytes()[i*s.Size:][:s.Size], LKey: l.exposed.LKey()})
	}
	return l, nil
}

// keep adds a lane whose connection is made.
func (s *session) keep(l *lane, peer verbs.Peer) {
	l.canRead = l.ep.Info().ORD > 0 && peer.IRD != 0
	l.receives = l.qp
	if s.srq != nil {
		l.receives, s.byQP[l.qp] = s.srq, l
	}
	s.lanes = append(s.lanes, l)
	s.guard(l.ep)
}

// postReceives fills the receive queues. The barrier before a run makes that early enough.
func (s *session) postReceives() error {
	for _, l := range s.lanes {
		if l.inbox == nil {
			break
		}
		wrs := make([]verbs.RecvWR, s.recvDepth())
		for i := range wrs {
			wrs[i] = l.receive(int64(i % len(l.inbox)))
		}
		if _, err := l.receives.PostRecv(wrs); err != nil {
			return err
		}
	}
	return nil
}

func (l *lane) receive(buffer int64) verbs.RecvWR {
	return verbs.RecvWR{ID: l.id(forReceive, buffer), SGL: l.inbox[buffer : buffer+1]}
}

// take accounts for a message that came on l, and returns its receive for posting.
func (s *session) take(l *lane, wc *verbs.Completion, size int) (wr verbs.RecvWR, err error) {
	_, owner, buffer := s.parseID(wc.ID) // on an SRQ, the buffer may be another lane's
	switch {
	case int(wc.Length) != size:
		err = fmt.Errorf("the peer sent %d bytes where %d were due: both ends need the same size (-s, -a)", wc.Length, size)
	case s.Verify:
		err = checkPayload(owner.inbox[buffer].Buf[:size], l.received, !s.client)
	}
	l.received++
	return owner.receive(buffer), err
}

// spoil makes sure that the sink for the peer's bytes at offset does not pass its
// check untouched.
func (s *session) spoil(sink []byte, offset int) {
	for i, b := range s.scratch[offset:][:len(sink)] {
		sink[i] = ^b
	}
}

// checkFetched checks the nth Read of, or atomic on, the peer's bytes at offset.
func (s *session) checkFetched(got []byte, offset int, n int64) error {
	if s.Test.atomic() {
		if old := binary.NativeEndian.Uint64(got); old != uint64(n) {
			return fmt.Errorf("verification failed: an atomic returned %d where the word held %d", old, n)
		}
	} else if !bytes.Equal(got, s.scratch[offset:][:len(got)]) {
		return fmt.Errorf("verification failed: a Read of %d bytes returned other data than the peer has", len(got))
	}
	return nil
}

// reap returns at least one completion.
func (s *session) reap(ctx context.Context) ([]verbs.Completion, error) {
	if s.Events {
		return s.sleep(ctx)
	}
	for turn := 1; ; turn++ {
		n, err := s.cq.Poll(s.wcs[:])
		if n > 0 {
			return s.wcs[:n], nil
		}
		if err == nil {
			err = idle(ctx, turn)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (s *session) sleep(ctx context.Context) ([]verbs.Completion, error) {
	n, err := s.cq.Wait(ctx, s.wcs[:])
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return s.wcs[:n], err
}

// grace is how long the last messages on one connection may trail the close of
// another.
const grace = 2 * time.Second

// guard ends the session a little after ep does. A flushed completion usually
// tells sooner, but an SRQ has none, and a listener waits for ever.
func (s *session) guard(ep verbs.Endpoint) {
	s.guards.Go(func() {
		select {
		case <-ep.Done():
		case <-s.over:
			return
		}
		select {
		case <-time.After(grace):
			s.abort(ep.Err())
		case <-s.over:
		}
	})
}

// closeAll closes those of the objects that were made.
func closeAll(objects ...io.Closer) (err error) {
	for _, object := range objects {
		if object != nil {
			err = errors.Join(err, object.Close())
		}
	}
	return err
}

func (l *lane) close() error { return closeAll(l.ep, l.local, l.exposed, l.credits) }

// close takes the data connections down before the control one, as perftest does.
func (s *session) close() (err error) {
	s.guards.Wait()
	for _, l := range s.lanes {
		err = errors.Join(err, l.ep.Close())
	}
	err = errors.Join(err, closeAll(s.srq, s.cq)) // an SRQ holds the buffers of every lane
	for _, l := range s.lanes {
		err = errors.Join(err, l.close())
	}
	return errors.Join(err, s.conn.Close())
}
