package perftest

import (
	"context"

	"github.com/goiwarp/iwarp/verbs"
)

// probe posts a Read behind the messages of each connection. Its response proves that
// they were placed (RFC 5040 §5.5), whereas a Send or Write completes as soon as
// TCP has it.
func (s *stream) probe(messages int64) error {
	s.probes, s.probed = len(s.set.conns), messages
	for _, dc := range s.set.conns {
		op, length := s.probeOf(dc)
		dc.send.signaled, dc.send.probing = dc.posted, true
		if err := s.set.postExtra(dc, op, dc.id(forProbe, dc.posted), dc.local, len(dc.local.Bytes())-probeSink, length); err != nil {
			return err
		}
	}
	return nil
}

// probeOf chooses a connection's probe. A Write confirms nothing, and only flushes the
// send queue.
//
// perftest's memory can be read only in its Read tests. An empty Read needs no
// access right (§5.2.1), but if one reaches siw while that is sending, siw answers
// from the buffer of its last request, and the connection fails.
func (s *stream) probeOf(dc *dataConn) (op verbs.Opcode, length int) {
	switch {
	case !dc.canRead && !s.cfg.fetches():
		return verbs.OpWrite, 0
	case !s.set.ctl.Stock || s.cfg.readBW():
		return verbs.OpRead, 1
	case s.cfg.atomic() || s.cfg.writeBW() && !s.cfg.Bidirectional:
		return verbs.OpRead, 0
	}
	return verbs.OpWrite, 0
}

// confirm returns once the peer has all the messages of a burst.
func (s *stream) confirm(ctx context.Context, messages int64) error {
	if s.flushes {
		return s.flush(ctx)
	}
	if err := s.awaitProbes(ctx); err != nil {
		return err
	}
	if err := s.probe(messages); err != nil {
		return err
	}
	return s.awaitProbes(ctx)
}

func (s *stream) awaitProbes(ctx context.Context) (err error) {
	for s.probes > 0 && err == nil {
		err = s.poll(ctx, s.cfg.Events)
	}
	return err
}

// awaitCredits waits for the last credits of a run that counts. In a run by the
// clock, perftest may have stopped receiving.
func (s *stream) awaitCredits(ctx context.Context, log *creditLog) error {
	for s.cfg.Duration == 0 {
		if due, err := s.credits.update(log); !due || err != nil {
			return err
		}
		if err := s.poll(ctx, false); err != nil {
			return err
		}
	}
	return nil
}
