package verbs

import (
	"bytes"
	"context"
	"testing"

	"github.com/stretchr/testify/require"
)

// TokenOf lets a test forge control messages to c.
func TokenOf(c *Conn) uint64 { return c.flow.token }

func FuzzTrailer(f *testing.F) {
	f.Add([]byte(nil), uint8(0))
	f.Add([]byte("zeros\x00\x00"), uint8(24))
	f.Add(trailer{interval: 1}.behind(nil, roleRequest), uint8(1))
	f.Fuzz(func(t *testing.T, data []byte, padding uint8) {
		if program, found := cutTrailer(data, roleRequest); found == nil {
			require.Equal(t, data, program)
		} else if parsed, err := parseTrailer(found); err == nil {
			require.True(t, bytes.HasPrefix(data, parsed.behind(program, roleRequest)))
		}

		want := trailer{token: 1 << 60, probe: Remote{Addr: 2, RKey: 3}, maxMessage: 4, interval: 5}
		program, found := cutTrailer(append(want.behind(data, roleAccept), make([]byte, padding)...), roleAccept)
		require.Equal(t, string(data), string(program))
		got, err := parseTrailer(found)
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

// DelaySendWaits keeps each Wait on c's send CQ from starting until release is closed.
func DelaySendWaits(c *Conn, release <-chan struct{}) {
	c.sends.poller.CQ = delayedCQ{c.sends.CQ, release}
}

type delayedCQ struct {
	CQ
	release <-chan struct{}
}

func (d delayedCQ) Wait(ctx context.Context, wcs []Completion) (int, error) {
	<-d.release
	return d.CQ.Wait(ctx, wcs)
}
