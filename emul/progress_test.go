package emul_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// After quick answers a Wait that may not spin sleeps on the socket itself, where
// nothing but a packet would wake it unaided.
func TestWaitWithoutSpinningIsWoken(t *testing.T) {
	cases := map[string]struct {
		act  func(s *side, cancel func())
		want error
	}{
		"context":    {func(_ *side, cancel func()) { cancel() }, context.Canceled},
		"completion": {func(s *side, _ func()) { s.post(verbs.SendWR{Op: verbs.OpWrite}) }, nil},
		"provider":   {func(s *side, _ func()) { _ = s.p.Close() }, verbs.ErrClosed},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			for range 10 {
				cfg := emul.Config{Spin: verbs.None}
				s, _ := join(newRig(t, cfg), newRig(t, cfg))
				ctx, cancel := context.WithCancel(s.ctx)
				quick, woken := make(chan struct{}), make(chan error)
				go func() {
					var wc [1]verbs.Completion
					for range 20 {
						s.do(verbs.SendWR{Op: verbs.OpRead})
					}
					close(quick)
					_, err := s.scq.Wait(ctx, wc[:])
					woken <- err
				}()
				<-quick
				c.act(s, cancel)
				require.ErrorIs(t, <-woken, c.want)
				cancel()
			}
		})
	}
}
