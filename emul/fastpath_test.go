package emul_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

// These tests fail if a mechanism that only makes the emulator faster is lost. They
// count events. A busy machine can keep one from happening in any single attempt,
// so each asks that it happens at all within many.
const attempts = 2000

func happens(t *testing.T, what string, attempt func() bool) {
	t.Helper()
	for range attempts {
		if attempt() {
			return
		}
	}
	t.Fatalf("in %d attempts, never: %s", attempts, what)
}

// pollUntilClaimed polls an empty CQ until the callers own the socket.
func pollUntilClaimed(t *testing.T, s *side) {
	t.Helper()
	before := emul.EventsOf(s.qp).Claims
	happens(t, "the callers took the socket", func() bool {
		s.expectEmpty(s.rcq)
		return emul.EventsOf(s.qp).Claims > before
	})
}

func TestPollingTakesTheSocketFromTheDriver(t *testing.T) {
	onSockets(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, cfg).scripted()
		p.sync(1)
		msn := uint32(0)
		happens(t, "a message was received with no turn by the driver", func() bool {
			msn++
			s.postRecv(1, 8)
			for range 10 {
				s.expectEmpty(s.rcq)
			}
			before := emul.EventsOf(s.qp)
			p.send(wire.Send(msn, eight))
			var wc [1]verbs.Completion
			for n := 0; n == 0; {
				var err error
				n, err = s.rcq.Poll(wc[:])
				require.NoError(t, err)
			}
			after := emul.EventsOf(s.qp)
			return after.Claims > 0 && after.SetTurns == before.SetTurns
		})
	})
}

func TestDriverTakesOverWhenPollingStops(t *testing.T) {
	onSockets(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, cfg).scripted()
		p.sync(1)
		for msn := range uint32(10) {
			before := emul.EventsOf(s.qp).Takeovers
			pollUntilClaimed(t, s)
			p.sync(msn + 2) // which nobody polls for
			require.Greater(t, emul.EventsOf(s.qp).Takeovers, before)
		}
	})
}

func TestWaitBlocksOnItsSocket(t *testing.T) {
	if runtime.GOMAXPROCS(0) == 1 {
		t.Skip("with one processor a Wait always parks")
	}
	onSockets(t, func(t *testing.T, cfg emul.Config) {
		cfg.Spin = verbs.None
		s, _ := join(newRig(t, cfg), newRig(t, cfg))
		happens(t, "a packet woke a Wait that slept on the socket", func() bool {
			s.do(verbs.SendWR{Op: verbs.OpRead})
			return emul.EventsOf(s.qp).SocketWaits > 0
		})
	})
}

func TestBurstSharesSystemCalls(t *testing.T) {
	onSockets(t, func(t *testing.T, cfg emul.Config) {
		s, target := join(newRig(t, cfg), newRig(t, cfg))
		wr := []verbs.SendWR{{Op: verbs.OpWrite, SGL: s.blank(8).whole(), Remote: target.blank(8).Remote()}}
		burst := func(posts int) (writes uint32, firstHeld bool) {
			before := emul.EventsOf(s.qp).Writes
			for i := range posts {
				_, _ = s.qp.PostSend(wr) // a failure shows below
				firstHeld = firstHeld || i == 0 && emul.EventsOf(s.qp).Writes == before
			}
			for range posts {
				s.expect(s.scq, 0, verbs.StatusOK)
			}
			return emul.EventsOf(s.qp).Writes - before, firstHeld
		}
		happens(t, "a burst took at most three writes", func() bool {
			burst(3)
			writes, firstHeld := burst(30)
			if firstHeld {
				t.Fatal("the first post after a short burst and a poll was held")
			}
			return writes <= 3
		})
	})
}

// Held posts leave even if the program never polls again.
func TestHeldPostsLeaveUnaided(t *testing.T) {
	onSockets(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, cfg).scripted()
		p.sync(1)
		wr := []verbs.SendWR{{SGL: s.region(eight).whole()}}
		for range 5 {
			_, _ = s.qp.PostSend(wr) // a failure shows below
		}
		for msn := range uint32(5) {
			p.expect(wire.Send(msn+1, eight))
		}
	})
}
