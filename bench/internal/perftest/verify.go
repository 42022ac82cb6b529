package perftest

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/goiwarp/iwarp/bench/internal/payload"
	"github.com/goiwarp/iwarp/verbs"
)

// A verifier holds the memory with which payloads are checked.
type verifier struct {
	cfg      *Config
	peerData []byte // what the peer's exposed memory holds, in a test that fetches it
	received []byte // room for a copy of the peer's Write, in write_lat
}

func newVerifier(cfg *Config, span int) *verifier {
	v := &verifier{cfg: cfg}
	switch {
	case cfg.fetches():
		v.peerData = make([]byte, span)
		payload.Fill(v.peerData, 0, !cfg.client)
	case cfg.writeLat():
		v.received = make([]byte, span)
	}
	return v
}

// invalidate makes sure that the sink for the peer's bytes at offset does not pass its
// check untouched.
func (v *verifier) invalidate(sink []byte, offset int) {
	for i, b := range v.peerData[offset:][:len(sink)] {
		sink[i] = ^b
	}
}

// checkFetched checks the nth Read of, or atomic on, the peer's bytes at offset.
func (v *verifier) checkFetched(got []byte, offset int, n int64) error {
	if v.cfg.atomic() {
		if old := binary.NativeEndian.Uint64(got); old != uint64(n) {
			return fmt.Errorf("verification failed: an atomic returned %d where the word held %d", old, n)
		}
	} else if !bytes.Equal(got, v.peerData[offset:][:len(got)]) {
		return fmt.Errorf("verification failed: a Read of %d bytes returned other data than the peer has", len(got))
	}
	return nil
}

// prepareChecks gives the requests just built their payloads. A Write's target
// hears nothing of it, so each is followed by a Read that brings it back.
func (s *stream) prepareChecks(dc *dataConn, wrs []verbs.SendWR) []verbs.SendWR {
	n := len(wrs)
	for i := range n {
		wr, seq := &wrs[i], dc.posted-int64(n-i)
		slot := int(seq % int64(s.slots))
		if s.cfg.fetches() {
			s.set.verifier.invalidate(wr.SGL[0].Buf, slot*s.stride)
			continue
		}
		payload.Fill(wr.SGL[0].Buf, seq, s.cfg.client)
		if s.cfg.writeBW() {
			sink := s.buffers[dc.index][s.slots+slot:][:1]
			payload.Fill(sink[0].Buf, seq, !s.cfg.client)
			// siw may send unsignaled work from its buffer after a later completion. This is
			// safe, as the slot is reused only once the Read has shown that the Write arrived.
			wr.Flags |= verbs.Unsignaled
			wrs = append(wrs, verbs.SendWR{ID: wr.ID, Op: verbs.OpRead, SGL: sink, Remote: wr.Remote})
		}
	}
	return wrs
}

// check verifies message seq, which has just completed.
func (s *stream) check(dc *dataConn, seq int64) error {
	slot, buffers := int(seq%int64(s.slots)), s.buffers[dc.index]
	switch {
	case s.cfg.writeBW():
		return payload.Check(buffers[s.slots+slot].Buf, seq, s.cfg.client)
	case s.cfg.fetches():
		return s.set.verifier.checkFetched(buffers[slot].Buf, slot*s.stride, seq/int64(s.slots))
	}
	return nil
}
