package verbstest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// An end is one side of a connection. Its methods end the test if they fail.
type end struct {
	*node
	ep       verbs.Endpoint // nil for a QP from PD.CreateQP
	peer     verbs.Peer
	pd       verbs.PD
	scq, rcq verbs.CQ
	qp       verbs.QP
}

const (
	writable  = verbs.LocalWrite | verbs.RemoteWrite
	readWrite = writable | verbs.RemoteRead
)

func itoa[T int | int64 | uint16](n T) string { return fmt.Sprint(n) }

// pattern returns n bytes that differ by seed and have no period.
func pattern(n int, seed byte) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

// holds compares memory, without printing megabytes.
func (f *fixture) holds(want, got []byte, what string) {
	f.Helper()
	if bytes.Equal(want, got) {
		return
	}
	f.equal(len(want), len(got), "length of %s", what)
	for i := range want {
		if want[i] != got[i] {
			f.Fatalf("%s differs from byte %d of %d: got %.16x, want %.16x", what, i, len(want), got[i:], want[i:])
		}
	}
}

// alloc is a zeroed region that allows Reads and Writes.
func (e *end) alloc(size int) verbs.MR {
	e.f.Helper()
	return must(e.pd.Alloc(size, readWrite))(e.f)
}

// region registers a copy of data. Its bytes outlive its Close.
func (e *end) region(data []byte, access verbs.Access) verbs.MR {
	e.f.Helper()
	return must(e.pd.Register(bytes.Clone(data), access))(e.f)
}

func whole(mr verbs.MR) []verbs.SGE { return []verbs.SGE{mr.SGE()} }

func part(mr verbs.MR, offset, n int) []verbs.SGE {
	return []verbs.SGE{{Buf: mr.Bytes()[offset : offset+n], LKey: mr.LKey()}}
}

func (e *end) post(wrs ...verbs.SendWR) {
	e.f.Helper()
	e.f.equal(len(wrs), must(e.qp.PostSend(wrs))(e.f), "requests taken")
}

// tryPost returns the error of a post, and checks that the count agrees.
func (e *end) tryPost(wr verbs.SendWR) error {
	e.f.Helper()
	n, err := e.qp.PostSend([]verbs.SendWR{wr})
	e.f.equal(err == nil, n == 1, "PostSend returned %d, %v", n, err)
	return err
}

func (e *end) recv(id uint64, sgl []verbs.SGE) {
	e.f.Helper()
	e.f.equal(1, must(e.qp.PostRecv([]verbs.RecvWR{{ID: id, SGL: sgl}}))(e.f), "receives taken")
}

// next waits for one completion, spinning if the CQ has a channel.
func (f *fixture) next(cq verbs.CQ) verbs.Completion {
	f.Helper()
	var wcs [1]verbs.Completion
	n, err := cq.Wait(f.ctx, wcs[:])
	if errors.Is(err, verbs.ErrInvalid) {
		err = f.spin(func() (bool, error) {
			n, err = cq.Poll(wcs[:])
			return n > 0, err
		})
	}
	require.NoError(f, err, "waiting for a completion")
	f.equal(1, n, "completions")
	return wcs[0]
}

func (f *fixture) spin(done func() (bool, error)) error {
	for f.ctx.Err() == nil {
		if ok, err := done(); ok || err != nil {
			return err
		}
		runtime.Gosched()
	}
	return f.ctx.Err()
}

func (f *fixture) empty(cq verbs.CQ) {
	f.Helper()
	var wcs [1]verbs.Completion
	if must(cq.Poll(wcs[:]))(f) != 0 {
		f.Fatalf("an extra completion: request %d, %v", wcs[0].ID, wcs[0].Status)
	}
}

// expect takes the next completion, which must be this end's request id with
// one of the statuses.
func (e *end) expect(cq verbs.CQ, id uint64, statuses ...verbs.Status) verbs.Completion {
	e.f.Helper()
	wc := e.f.next(cq)
	if !slices.Contains(statuses, wc.Status) {
		e.f.Fatalf("request %d ended with %v, want %v; the QP's error: %v", wc.ID, wc.Status, statuses, e.qp.Err())
	}
	e.f.equal(id, wc.ID, "the completion's ID")
	e.f.same(e.qp, wc.QP, "the completion's QP")
	return wc
}

// faulted is expect for a request that is itself at fault.
func (e *end) faulted(cq verbs.CQ, id uint64, statuses ...verbs.Status) verbs.Completion {
	e.f.Helper()
	if statuses[0] == verbs.StatusLocalProtection && e.departs(vagueStatus) {
		statuses = append(statuses, verbs.StatusLocalOperation, verbs.StatusGeneralError)
	}
	if statuses[0] == verbs.StatusLocalLength && e.departs(vagueLength) {
		statuses = append(statuses, verbs.StatusLocalOperation)
	}
	if cq == e.scq && e.departs(faultIsFlush) {
		statuses = append(statuses, verbs.StatusFlushed)
	}
	return e.expect(cq, id, statuses...)
}

func (e *end) sent(id uint64, op verbs.Opcode) verbs.Completion {
	e.f.Helper()
	wc := e.expect(e.scq, id, verbs.StatusOK)
	e.f.equal(op.String(), wc.Op.String(), "the completion's opcode")
	e.f.ok(wc.Err())
	return wc
}

// do posts a request and waits for its success.
func (e *end) do(wr verbs.SendWR) verbs.Completion {
	e.f.Helper()
	e.post(wr)
	return e.sent(wr.ID, wr.Op)
}

func (e *end) received(id uint64, length int) verbs.Completion {
	e.f.Helper()
	wc := e.expect(e.rcq, id, verbs.StatusOK)
	e.f.equal(verbs.OpRecv.String(), wc.Op.String(), "the completion's opcode")
	e.f.equal(length, int(wc.Length), "bytes received")
	return wc
}

func (e *end) flushed(cq verbs.CQ, ids ...uint64) {
	e.f.Helper()
	for _, id := range ids {
		e.expect(cq, id, verbs.StatusFlushed)
	}
}

// barrier sends an empty message. Its delivery shows that the connection works
// and that all earlier Writes are in place (RFC 5040 §5.5).
func barrier(from, to *end) {
	from.f.Helper()
	const id = 0xba221e2
	to.recv(id, nil)
	from.do(verbs.SendWR{ID: id})
	to.received(id, 0)
}

// ended waits for the connection to end, and returns why.
func (e *end) ended() error {
	e.f.Helper()
	if e.ep == nil {
		require.NoError(e.f, e.f.spin(func() (bool, error) {
			state, err := e.qp.State()
			return state == verbs.QPError, err
		}), "waiting for the QP to end on %s", e.Name)
		require.Error(e.f, e.qp.Err(), "QP.Err in the state ERR")
		return e.qp.Err()
	}
	select {
	case <-e.ep.Done():
	case <-e.f.ctx.Done():
		e.f.Fatalf("the connection has not ended on %s", e.Name)
	}
	require.Error(e.f, e.ep.Err(), "Endpoint.Err after Done")
	require.Error(e.f, e.qp.Err(), "QP.Err after Done")
	return e.qp.Err()
}

// failed is ended for a connection that broke. Only the emulator is sure to
// know that: a real device may report the disconnect before its cause.
func (e *end) failed() {
	e.f.Helper()
	if err := e.ended(); e.emulated() {
		require.NotErrorIs(e.f, err, verbs.ErrDisconnected)
	}
}

// terminated checks that the responder ended the connection with a Terminate
// whose "layer/type/code" is one of those given, and that each emulated end
// says so. RoCE and InfiniBand have no Terminate.
func terminated(requester, responder *end, codes ...string) {
	f := requester.f
	f.Helper()
	for _, e := range []*end{requester, responder} {
		err := e.ended()
		if !e.emulated() || e.Transport != verbs.IWARP {
			continue
		}
		var term *verbs.TerminateError
		require.ErrorAs(f, err, &term)
		require.Contains(f, codes, fmt.Sprintf("%d/%d/%d", term.Layer, term.Type, term.Code), "%v", term)
		f.equal(e == requester, term.Remote, "TerminateError.Remote")
		require.NotEmpty(f, term.Reason)
		require.ErrorAs(f, e.ep.Err(), &term, "Endpoint.Err")
	}
}

// refused takes the completion of a request that the peer will not carry out.
func (e *end) refused(wr verbs.SendWR, allowed ...verbs.Status) {
	e.f.Helper()
	switch {
	case check.Op(wr.Op).Kind == check.Data && e.Transport == verbs.IWARP:
		// A Send or Write is complete once TCP has it, and the error comes later.
		allowed = append(allowed, verbs.StatusOK, verbs.StatusFlushed)
		if e.departs(overtakenSend) {
			allowed = append(allowed, verbs.StatusLocalOperation)
		}
	case e.departs(refusalIsFlush):
		allowed = append(allowed, verbs.StatusFlushed)
	case e.ep != nil && e.departs(overtakenRefusal):
		if e.expect(e.scq, wr.ID, append(allowed, verbs.StatusFlushed)...).Status == verbs.StatusFlushed {
			require.ErrorIs(e.f, e.ended(), verbs.ErrDisconnected, "only a disconnect excuses the flush")
		}
		return
	}
	e.expect(e.scq, wr.ID, allowed...)
}

// idle checks that no completion comes.
func (e *end) idle(cq verbs.CQ, why string) {
	e.f.Helper()
	silent(e.f, func(ctx context.Context) (verbs.Completion, error) { return waitOne(ctx, cq) }, why)
}
