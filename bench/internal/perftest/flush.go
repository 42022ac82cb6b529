package perftest

import (
	"context"
	"time"
)

// goesByCompletions reports whether a stream posts no probes. UC and UD have no Reads.
// On RoCE and InfiniBand, perftest's QP may allow no request but the test's own, and
// there a completion itself says that the message arrived.
func (s *connSet) goesByCompletions() bool { return s.cfg.unreliable() || s.ctl.Stock && !s.onIWARP() }

// completedInBurst counts the messages of this burst that are known to have completed.
func (s *stream) completedInBurst() (messages int64) {
	for _, dc := range s.set.conns {
		messages += max(dc.send.finished-dc.send.first, 0)
	}
	return messages
}

// markStretch ends a stretch for the peak, if it is long enough. Only the moment of a
// completion tells how far the messages have come.
func (s *stream) markStretch(t time.Duration) {
	if s.turn > 0 {
		return
	}
	messages := s.completedInBurst()
	if messages > s.probed && t-s.deliveries.at >= probeInterval {
		s.deliveries.confirmAt(t, messages)
	}
	s.probed = messages
}

// flush returns once the messages of a burst have all completed. If it stopped on an
// unsignaled one, as a burst by the clock can, one more follows.
func (s *stream) flush(ctx context.Context) error {
	for _, dc := range s.set.conns {
		for dc.send.completed < dc.posted {
			if dc.send.signaled < dc.posted {
				if _, err := s.fill(dc, dc.posted-dc.send.first+1); err != nil {
					return err
				}
			}
			if err := s.poll(ctx, s.cfg.Events); err != nil {
				return err
			}
			if s.turn == 0 { // in case the rest never complete
				s.deliveries.confirm(s.completedInBurst())
			}
		}
	}
	s.deliveries.confirm(s.completedInBurst())
	return nil
}
