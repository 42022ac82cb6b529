package perftest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/goiwarp/iwarp/bench/internal/control"
	"github.com/goiwarp/iwarp/bench/internal/payload"
	"github.com/goiwarp/iwarp/verbs"
)

// A connSet is the data connections of one end, which all complete on one CQ.
type connSet struct {
	cfg *Config
	// The control connection lends its PD, and ctl says what the peer is.
	pd   verbs.PD
	attr verbs.DeviceAttr
	ctl  *control.Channel

	cq       verbs.CQ
	srq      verbs.SRQ
	conns    []*dataConn
	byQP     map[verbs.QP]*dataConn
	verifier *verifier // nil without Verify

	wcs      [64]verbs.Completion
	extra    [1]verbs.SendWR
	extraSGE [1]verbs.SGE
}

// A dataConn is a data connection with its memory.
type dataConn struct {
	index    uint64
	ep       verbs.Endpoint // nil if the QP connects by number
	qp       verbs.QP
	receives interface {
		PostRecv([]verbs.RecvWR) (int, error)
	}
	// local is the source of Sends and Writes, and the sink of Reads and atomics.
	// exposed is what the peer's requests reach. creditMR is for send_bw only.
	local, exposed, creditMR verbs.MR
	advertised               verbs.MR
	peer                     verbs.Remote
	// immTarget is where Writes with immediate go, since peer may be the credit word.
	immTarget   *verbs.Remote
	recvBuffers []verbs.SGE
	canRead     bool
	info        verbs.ConnInfo
	// These are for a QP that connects by number, and dest only for UD.
	peerQP verbs.QPAddr
	dest   verbs.Dest

	// These count messages since the connection was made.
	posted, received int64
	send             sendState
	credit           creditState
}

// The ID of a work request holds, from the bottom, its purpose, its connection, and
// a count or the index of a buffer.
const (
	forData = iota
	forReceive
	forProbe
	forCredit

	purposeBits = 2
	connBits    = 14
)

// target is the memory that the test's messages reach.
func (dc *dataConn) target() verbs.Remote {
	if dc.immTarget != nil {
		return *dc.immTarget
	}
	return dc.peer
}

func (dc *dataConn) id(purpose uint64, n int64) uint64 {
	return (uint64(n)<<connBits|dc.index)<<purposeBits | purpose
}

func (s *connSet) parseID(id uint64) (purpose uint64, dc *dataConn, n int64) {
	return id & (1<<purposeBits - 1), s.conns[id>>purposeBits&(1<<connBits-1)], int64(id >> (purposeBits + connBits))
}

// spareRequests is room in a send queue for a probe and a credit.
const spareRequests = 2

// probeSink is room at the end of a connection's local memory for what a probe reads.
const probeSink = 64

// completesEarly reports whether a Send or Write can complete before the peer has
// it. On RoCE and InfiniBand, RC waits for an acknowledgement.
func (s *connSet) completesEarly() bool { return s.onIWARP() || s.cfg.unreliable() }

func (s *connSet) onIWARP() bool { return s.attr.Transport == verbs.IWARP }

// retriesSends reports whether a Send that finds no receive is tried again. Off
// iWARP perftest counts on that, and neither gives nor takes credit.
func (s *connSet) retriesSends() bool { return s.ctl.Stock && !s.completesEarly() }

// rnrRetries is for rdma_cm, where perftest's --retry_count is that of both kinds of retry.
func (s *connSet) rnrRetries() int { return cmp.Or(s.cfg.Path.Params.RetryCount, retryForEver) }

func (s *connSet) allocate() (err error) {
	dev := s.pd.Device()
	if s.cq, err = dev.CreateCQ(verbs.CQConfig{Depth: s.cfg.QPs * (s.cfg.sendDepth() + s.cfg.recvDepth())}); err != nil {
		return err
	}
	if s.cfg.SRQ {
		// Each QP's credit stands for a full queue, so the shared one holds them all.
		s.byQP = map[verbs.QP]*dataConn{}
		s.srq, err = s.pd.CreateSRQ(verbs.SRQConfig{Depth: s.cfg.QPs * s.cfg.recvDepth()})
	}
	if s.cfg.Verify {
		s.verifier = newVerifier(s.cfg, s.cfg.span(s.ctl.Cycle, s.ctl.Line))
	}
	return err
}

// newConn gives an endpoint its QP and memory. On failure, close dc.
func (s *connSet) newConn(ep verbs.Endpoint) (dc *dataConn, err error) {
	dc = &dataConn{index: uint64(len(s.conns)), ep: ep}
	if dc.qp, err = ep.CreateQP(s.pd, s.qpConfig()); err != nil {
		return dc, err
	}
	return dc, s.allocateMemory(dc)
}

func (s *connSet) qpConfig() verbs.QPConfig {
	return verbs.QPConfig{SendCQ: s.cq, SRQ: s.srq, SendDepth: s.cfg.sendDepth(), RecvDepth: s.cfg.recvDepth(), MaxInline: s.cfg.Inline}
}

func (s *connSet) allocateMemory(dc *dataConn) (err error) {
	span := s.cfg.span(s.ctl.Cycle, s.ctl.Line)
	const writable = verbs.LocalWrite | verbs.RemoteWrite
	if dc.local, err = s.pd.Alloc(span*s.cfg.requestsPerMessage()+probeSink, writable); err != nil {
		return err
	}
	// Memory that was never written is one shared page of zeros, which flatters a copy.
	payload.Fill(dc.local.Bytes(), 0, s.cfg.client)

	receive := s.cfg.recvHeader() + s.cfg.Size
	size, access, buffers := max(span, receive), writable|verbs.RemoteRead, 1
	switch {
	case s.cfg.atomic():
		access |= verbs.RemoteAtomic
	case s.cfg.sends() && s.cfg.Verify:
		buffers = s.cfg.recvDepth()
		size = buffers * receive
	}
	if dc.exposed, err = s.pd.Alloc(size, access); err != nil {
		return err
	}
	dc.advertised = dc.exposed
	if s.cfg.Op == verbs.OpRead {
		payload.Fill(dc.exposed.Bytes(), 0, s.cfg.client)
	}
	if s.cfg.sendBW() {
		if dc.creditMR, err = s.pd.Alloc(creditRegion, writable|verbs.RemoteRead); err != nil {
			return err
		}
		dc.advertised = dc.creditMR
	}
	if !s.cfg.sends() {
		return nil
	}
	if s.cfg.Op == verbs.OpWriteImm { // its receives hold no data
		dc.recvBuffers = []verbs.SGE{{Buf: dc.exposed.Bytes()[:0], LKey: dc.exposed.LKey()}}
		return nil
	}
	for i := range buffers {
		dc.recvBuffers = append(dc.recvBuffers, verbs.SGE{Buf: dc.exposed.Bytes()[i*receive:][:receive], LKey: dc.exposed.LKey()})
	}
	return nil
}

// addConnected adds a connection that rdma_cm has made.
func (s *connSet) addConnected(dc *dataConn, peer verbs.Peer) {
	dc.info = dc.ep.Info()
	dc.canRead = dc.info.ORD > 0 && peer.IRD != 0
	s.add(dc)
}

func (s *connSet) add(dc *dataConn) {
	dc.receives = dc.qp
	if s.srq != nil {
		dc.receives, s.byQP[dc.qp] = s.srq, dc
	}
	s.conns = append(s.conns, dc)
}

// postReceives fills the receive queues. The barrier before a run makes that early enough.
func (s *connSet) postReceives() error {
	for _, dc := range s.conns {
		if dc.recvBuffers == nil {
			break
		}
		wrs := make([]verbs.RecvWR, s.cfg.recvDepth())
		for i := range wrs {
			wrs[i] = dc.receive(int64(i % len(dc.recvBuffers)))
		}
		if _, err := dc.receives.PostRecv(wrs); err != nil {
			return err
		}
	}
	return nil
}

func (dc *dataConn) receive(buffer int64) verbs.RecvWR {
	return verbs.RecvWR{ID: dc.id(forReceive, buffer), SGL: dc.recvBuffers[buffer : buffer+1]}
}

// takeMessage counts and checks a message that came on dc, and returns its receive for posting.
func (s *connSet) takeMessage(dc *dataConn, wc *verbs.Completion, size int) (wr verbs.RecvWR, err error) {
	_, owner, buffer := s.parseID(wc.ID) // on an SRQ, the buffer may be another connection's
	switch header := s.cfg.recvHeader(); {
	case int(wc.Length)-header != size:
		err = fmt.Errorf("the peer sent %d bytes where %d were due: both ends need the same size (-s, -a)", int(wc.Length)-header, size)
	case s.cfg.Verify:
		err = payload.Check(owner.recvBuffers[buffer].Buf[header:][:size], dc.received, !s.cfg.client)
		if err != nil && s.cfg.unreliable() {
			err = fmt.Errorf("%w; or it is a later message, as %w", err, ErrLost)
		}
	}
	dc.received++
	return owner.receive(buffer), err
}

// postExtra posts a request that is not one of the test's messages.
func (s *connSet) postExtra(dc *dataConn, op verbs.Opcode, id uint64, mr verbs.MR, offset, length int) error {
	s.extraSGE[0] = verbs.SGE{Buf: mr.Bytes()[offset:][:length], LKey: mr.LKey()}
	s.extra[0] = verbs.SendWR{ID: id, Op: op, SGL: s.extraSGE[:], Remote: dc.peer}
	_, err := dc.qp.PostSend(s.extra[:])
	return err
}

// nextCompletions returns at least one completion.
func (s *connSet) nextCompletions(ctx context.Context) ([]verbs.Completion, error) {
	if s.cfg.Events {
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

func (s *connSet) sleep(ctx context.Context) ([]verbs.Completion, error) {
	n, err := s.cq.Wait(ctx, s.wcs[:])
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return s.wcs[:n], err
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

func (dc *dataConn) close() error {
	return closeAll(dc.ep, dc.qp, dc.dest.AH, dc.local, dc.exposed, dc.creditMR)
}

func (s *connSet) close() (err error) {
	for _, dc := range s.conns {
		err = errors.Join(err, closeAll(dc.ep, dc.qp))
	}
	err = errors.Join(err, closeAll(s.srq, s.cq)) // an SRQ holds the buffers of every connection
	for _, dc := range s.conns {
		err = errors.Join(err, dc.close())
	}
	return err
}
