package bench

import (
	"context"
	"encoding/binary"
	"time"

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
	err := s.readCredit(l)
	return err != nil || l.posted+n-l.credit >= s.window, err
}

// readCredit brings l.credit up to date.
func (s *stream) readCredit(l *lane) error {
	pool, least := s.pool(l), l.posted
	for _, m := range pool {
		if err := m.qp.Peek(m.credits, 0, s.word[:]); err != nil {
			return err
		}
		// The word wraps, and may be left over from the size before. Only a count between
		// the last one and what was sent is news.
		unreceived := int64(uint32(l.posted-l.postedBefore) - binary.LittleEndian.Uint32(s.word[:]))
		if least = min(least, l.posted-unreceived); least <= l.credit {
			return nil
		}
	}
	for _, m := range pool {
		m.credit = least
	}
	return nil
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

// confirmsByCredit reports whether this end's figure rests on perftest's credits.
// perftest cannot be probed in SendBW, but a credit counts messages that it has
// received. With -b and -n its own figure is added, which nothing confirms.
func (s *stream) confirmsByCredit() bool {
	return s.ctl.Stock && s.window > 0 && (!s.Bidirectional || s.Duration > 0)
}

// A creditLog follows the credits that come during one burst.
type creditLog struct {
	before []int64 // what each lane had posted when the burst began
	// The last credit came at this time, and brought the total to so many messages.
	at       time.Duration
	messages int64
	tally    tally
}

func (s *stream) newCreditLog(start tally) *creditLog {
	log := &creditLog{tally: start}
	for _, l := range s.lanes {
		log.before = append(log.before, l.posted)
	}
	return log
}

// logCredits notes any new credit, and reports whether more is sure to come.
func (s *stream) logCredits(log *creditLog) (due bool, err error) {
	var messages int64
	for i, l := range s.lanes {
		if err := s.readCredit(l); err != nil {
			return false, err
		}
		messages += max(l.credit-log.before[i], 0)
		// perftest gives credit at least once in each third of the window.
		due = due || l.posted-l.credit >= max(s.window/3, 1)
	}
	if messages > log.messages {
		if log.at, log.messages = now(), messages; log.at-log.tally.at >= probeInterval {
			log.tally.confirmAt(log.at, messages)
		}
	}
	return due, nil
}

// awaitCredits waits for the last credits of a run that counts. In a run by the
// clock, perftest may have stopped receiving.
func (s *stream) awaitCredits(ctx context.Context, log *creditLog) error {
	for s.Duration == 0 {
		if due, err := s.logCredits(log); !due || err != nil {
			return err
		}
		if err := s.pump(ctx, false); err != nil {
			return err
		}
	}
	return nil
}

// replace gives c the confirmed figures, unless the burst was too short for a credit.
func (log *creditLog) replace(c *tally) {
	if log.messages > 0 {
		log.tally.confirmAt(log.at, log.messages)
		*c = log.tally
	}
}
