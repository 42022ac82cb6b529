package perftest

import (
	"encoding/binary"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/bench/internal/control"
	"github.com/goiwarp/iwarp/verbs"
)

// A creditWord is a QP whose peer has written this count.
type creditWord struct {
	verbs.QP
	count uint32
}

func (w *creditWord) Peek(_ verbs.MR, _ int, into []byte) error {
	binary.LittleEndian.PutUint32(into, w.count)
	return nil
}

// perftest credits 20 of 29 messages after a second, and then nothing for another.
func TestCreditsConfirmARate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the clock here is the performance counter, which cannot be faked")
	}
	for duration, want := range map[time.Duration]time.Duration{0: time.Second, time.Minute: 2 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			cfg, word := &Config{Op: verbs.OpSend, Duration: duration, client: true}, new(creditWord)
			dc := &dataConn{qp: word}
			f := creditFlow{cfg: cfg, set: &connSet{ctl: &control.Channel{Stock: true}, conns: []*dataConn{dc}}, window: 30}
			require.True(t, f.confirms())
			got := newDeliveries()
			log := f.newLog(got)
			dc.posted = 29
			step := func(count uint32, wait time.Duration) (due bool) {
				time.Sleep(wait)
				word.count = count
				due, err := f.update(log)
				require.NoError(t, err)
				return due
			}

			got.unconfirmed = true
			assert.True(t, step(30, 0), "a count above what was sent is left over from another size")
			log.replace(&got)
			assert.True(t, got.unconfirmed, "no credit has come")

			assert.True(t, step(10, time.Second/2))
			assert.False(t, step(20, time.Second/2), "the last nine earn no credit")
			step(20, time.Second)
			log.replace(&got)
			assert.False(t, got.unconfirmed)
			assert.EqualValues(t, 20, got.messages)
			assert.Equal(t, want, got.at-got.began)
		})
	}
}
