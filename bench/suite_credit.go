package bench

import (
	"encoding/binary"

	"github.com/goiwarp/iwarp/verbs"
)

// A Send that finds no receive ends an iWARP connection. So in SendBW the receiver
// Writes its count to the sender now and then, as credit for the receives that it
// has posted again. An account is one lane's part in that.
type account struct {
	credit    int64 // the last count that came
	credited  int64 // the last that left
	crediting bool  // that Write has not completed
	// perftest's counts start again at each size.
	postedBefore, receivedBefore int64
}

// The credit region has the word that the peer writes, and the source of our
// Writes in another cache line. perftest uses its host's byte order, which is
// little-endian wherever it is likely to run.
const (
	creditSize   = 4
	creditSource = 128
	creditRegion = 256
)

// openAccounts sets the terms of credit for one size.
func (s *stream) openAccounts() {
	s.lastCredit = forever
	switch {
	case s.Test != SendBW:
		return
	case s.retriesSends():
		s.lastCredit = -1
		return
	case !s.ctl.Stock:
		s.window = int64(s.recvDepth())
		return
	}
	for _, l := range s.lanes {
		l.postedBefore, l.receivedBefore = l.posted, l.received
		l.credit, l.credited = l.posted, l.received
	}
	s.window = int64(s.RxDepth)
	if s.Duration == 0 {
		s.window = max(min(s.window, int64(s.Iterations)), 2)
	}
	if !s.AllSizes {
		s.window += s.window % 2
	}
	s.list = min(s.list, s.window/2)
	if s.Duration == 0 {
		// A credit that perftest did not wait for could land after it has zeroed its
		// word for the next size, and would stall it.
		s.lastCredit = int64(s.Iterations) - s.window
	}
}

// pool returns the lanes that l cannot be told from. perftest's client opens all
// its connections at once and takes them to arrive in that order, so a word may
// belong to any of them. The least count of a pool is true of each of its lanes.
func (s *stream) pool(l *lane) []*lane {
	if s.ctl.Stock && !s.client {
		return s.lanes
	}
	return s.lanes[l.index:][:1]
}

// lacksCredit reports whether the peer may have no receives for n more messages.
func (s *stream) lacksCredit(l *lane, n int64) (bool, error) {
	if s.window == 0 || l.posted+n-l.credit < s.window {
		return false, nil
	}
	pool, least := s.pool(l), l.posted
	for _, m := range pool {
		if err := m.qp.Peek(m.credits, 0, s.word[:]); err != nil {
			return true, err
		}
		// The word wraps, and may be left over from the size before. Only a count between
		// the last one and what was sent is news, and no lane of the pool is ahead of l.
		unreceived := int64(uint32(l.posted-l.postedBefore) - binary.LittleEndian.Uint32(s.word[:]))
		if least = min(least, l.posted-unreceived); least <= l.credit {
			return true, nil
		}
	}
	for _, m := range pool {
		m.credit = least
	}
	return l.posted+n-l.credit >= s.window, nil
}

// giveCredit tells the peer of l's receives, once there are enough to tell of.
func (s *stream) giveCredit(l *lane) error {
	pool, least := s.pool(l), l.received
	due := l.credited + max(s.window/3, 1)
	for _, m := range pool {
		if least = min(least, m.received); least < due || m.crediting {
			return nil
		}
	}
	if l.credited-l.receivedBefore > s.lastCredit {
		return nil
	}
	for _, m := range pool {
		m.crediting, m.credited = true, least
		binary.LittleEndian.PutUint32(m.credits.Bytes()[creditSource:], uint32(least-m.receivedBefore))
		if err := s.postExtra(m, verbs.OpWrite, m.id(forCredit, 0), m.credits, creditSource, creditSize); err != nil {
			return err
		}
	}
	return nil
}
