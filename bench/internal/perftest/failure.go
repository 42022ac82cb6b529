package perftest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/errkind"
	"github.com/goiwarp/iwarp/verbs"
)

// explain picks the most telling cause of a failure.
func (s *session) explain(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case unanswered(err) && errkind.PeerGone(s.blamePeer(err)):
		return fmt.Errorf("%w (%w)", ErrPeerLeft, s.control.Err())
	case !errkind.PeerGone(err) || errors.Is(err, errNoGreeting):
		return err
	}
	// A passive end hears of a broken data connection only through the control one.
	for _, dc := range s.set.conns {
		cause := dc.qp.Err()
		if dc.ep != nil {
			cause = dc.ep.Err()
		}
		if cause != nil && !errkind.PeerGone(cause) {
			return cause
		}
	}
	return fmt.Errorf("%w (%w)", ErrPeerLeft, err)
}

// unanswered reports whether err is how a request ends, on RoCE and InfiniBand, that
// finds the peer's QP gone.
func unanswered(err error) bool {
	failed, ok := errors.AsType[*verbs.CompletionError](err)
	return ok && failed.Status == verbs.StatusRetryExceeded
}

// blamePeer replaces a failure that came of the peer's leaving with the news of that.
func (s *session) blamePeer(err error) error {
	if !unanswered(err) {
		return err
	}
	select {
	case <-s.control.Done():
		return s.control.Err()
	case <-time.After(Grace / 10):
		return err
	}
}
