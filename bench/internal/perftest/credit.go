package perftest

import (
	"encoding/binary"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/clock"
	"github.com/goiwarp/iwarp/verbs"
)

// A Send that finds no receive ends an iWARP connection. So in send_bw the receiver
// Writes its count to the sender now and then, as credit for the receives that it
// has posted again. A creditState is one connection's part in that.
type creditState struct {
	granted int64 // the last count that came
	given   int64 // the last that left
	writing bool  // that Write has not completed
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

// A creditFlow gives and takes the credit of one size.
type creditFlow struct {
	cfg        *Config
	set        *connSet
	window     int64 // receives that a sender may count on; 0 if it needs none
	lastCredit int64 // no credit follows one above this
	word       [creditSize]byte
}

// start sets the terms of credit for one size.
func (f *creditFlow) start() {
	f.lastCredit = forever
	switch {
	case !f.cfg.sendBW():
		return
	case f.set.retriesSends() || f.cfg.unreliable():
		f.lastCredit = -1
		return
	case !f.set.ctl.Stock:
		f.window = int64(f.cfg.recvDepth())
		return
	}
	for _, dc := range f.set.conns {
		dc.credit.postedBefore, dc.credit.receivedBefore = dc.posted, dc.received
		dc.credit.granted, dc.credit.given = dc.posted, dc.received
	}
	f.window = int64(f.cfg.RxDepth)
	if f.cfg.Duration == 0 {
		f.window = max(min(f.window, int64(f.cfg.Iterations)), 2)
	}
	if !f.cfg.AllSizes && !f.cfg.Endless {
		f.window += f.window % 2
	}
	if f.cfg.Duration == 0 {
		// A credit that perftest did not wait for could land after it has zeroed its
		// word for the next size, and would stall it.
		f.lastCredit = int64(f.cfg.Iterations) - f.window
	}
}

// group returns the connections that dc cannot be told from. perftest's client opens all
// its connections at once and takes them to arrive in that order, so a word may
// belong to any of them. The least count of a group is true of each of its connections.
func (f *creditFlow) group(dc *dataConn) []*dataConn {
	if f.set.ctl.Stock && !f.cfg.client {
		return f.set.conns
	}
	return f.set.conns[dc.index:][:1]
}

// lacks reports whether the peer may have no receives for n more messages.
func (f *creditFlow) lacks(dc *dataConn, n int64) (bool, error) {
	if f.window == 0 || dc.posted+n-dc.credit.granted < f.window {
		return false, nil
	}
	err := f.read(dc)
	return err != nil || dc.posted+n-dc.credit.granted >= f.window, err
}

// read brings dc.credit.granted up to date.
func (f *creditFlow) read(dc *dataConn) error {
	group, least := f.group(dc), dc.posted
	for _, m := range group {
		if err := m.qp.Peek(m.creditMR, 0, f.word[:]); err != nil {
			return err
		}
		// The word wraps, and may be left over from the size before. Only a count between
		// the last one and what was sent is news.
		unreceived := int64(uint32(dc.posted-dc.credit.postedBefore) - binary.LittleEndian.Uint32(f.word[:]))
		if least = min(least, dc.posted-unreceived); least <= dc.credit.granted {
			return nil
		}
	}
	for _, m := range group {
		m.credit.granted = least
	}
	return nil
}

// give tells the peer of dc's receives, once there are enough to tell of.
func (f *creditFlow) give(dc *dataConn) error {
	group, least := f.group(dc), dc.received
	due := dc.credit.given + max(f.window/3, 1)
	for _, m := range group {
		if least = min(least, m.received); least < due || m.credit.writing {
			return nil
		}
	}
	if dc.credit.given-dc.credit.receivedBefore > f.lastCredit {
		return nil
	}
	for _, m := range group {
		m.credit.writing, m.credit.given = true, least
		binary.LittleEndian.PutUint32(m.creditMR.Bytes()[creditSource:], uint32(least-m.credit.receivedBefore))
		if err := f.set.postExtra(m, verbs.OpWrite, m.id(forCredit, 0), m.creditMR, creditSource, creditSize); err != nil {
			return err
		}
	}
	return nil
}

// confirms reports whether this end's figure rests on perftest's credits.
// perftest cannot be probed in send_bw, but a credit counts messages that it has
// received. With -b and -n its own figure is added, which nothing confirms.
func (f *creditFlow) confirms() bool {
	return f.set.ctl.Stock && f.window > 0 && (!f.cfg.Bidirectional || f.cfg.Duration > 0)
}

// A creditLog follows the credits that come during one burst.
type creditLog struct {
	before []int64 // what each connection had posted when the burst began
	// So many messages were known to have arrived at this time.
	at         time.Duration
	messages   int64
	deliveries deliveries
}

func (f *creditFlow) newLog(start deliveries) *creditLog {
	log := &creditLog{deliveries: start}
	for _, dc := range f.set.conns {
		log.before = append(log.before, dc.posted)
	}
	return log
}

// update notes any new credit, and reports whether more is sure to come.
func (f *creditFlow) update(log *creditLog) (due bool, err error) {
	var messages int64
	for i, dc := range f.set.conns {
		if err := f.read(dc); err != nil {
			return false, err
		}
		messages += max(dc.credit.granted-log.before[i], 0)
		// perftest gives credit at least once in each third of the window.
		due = due || dc.posted-dc.credit.granted >= max(f.window/3, 1)
	}
	// A run by the clock counts all its time, so that a stall at its end shows.
	if messages > log.messages || f.cfg.Duration > 0 {
		log.at = clock.Now()
	}
	if messages > log.messages && log.at-log.deliveries.at >= probeInterval {
		log.deliveries.confirmAt(log.at, messages)
	}
	log.messages = messages
	return due, nil
}

// replace gives c the confirmed figures, unless the burst was too short for a credit.
func (log *creditLog) replace(c *deliveries) {
	if log.messages > 0 {
		log.deliveries.confirmAt(log.at, log.messages)
		*c = log.deliveries
	}
}
