package ib_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/ib"
)

func TestRequesterWindowAcrossTheWrap(t *testing.T) {
	var r ib.Requester
	r.Start(ib.MaxPSN - 1)
	assert.False(t, r.Outstanding(ib.MaxPSN-1))
	assert.True(t, r.HasRoom(1<<23))
	assert.Equal(t, ib.MaxPSN-1, r.Take(3))
	assert.Equal(t, ib.PSN(1), r.Take(1))
	for psn, want := range map[ib.PSN]bool{ib.MaxPSN - 2: false, ib.MaxPSN - 1: true, 0: true, 1: true, 2: false} {
		assert.Equal(t, want, r.Outstanding(psn), psn)
	}
	assert.True(t, r.HasRoom(1<<23-4))
	assert.False(t, r.HasRoom(1<<23-3))
	r.Complete(3)
	assert.False(t, r.Outstanding(0))
	assert.True(t, r.Outstanding(1))
}

func TestRequesterCountsRNRRetriesForEachRequest(t *testing.T) {
	const wait ib.RNRTimer = 20
	for most := range uint8(ib.MaxRetries + 1) {
		var r ib.Requester
		for request := range 2 {
			retries := 0
			for ; retries < 100; retries++ {
				psn, attempt := r.Take(2), r.Attempt
				pause, retry := r.NoReceive(0, ib.Retries{RNRMax: most}, wait)
				require.Equal(t, psn, r.Next)
				require.NotEqual(t, attempt, r.Attempt)
				require.True(t, r.Probing())
				require.True(t, pause == wait.Duration() || most == ib.MaxRetries && pause > 0 && pause < wait.Duration(), pause)
				if !retry {
					break
				}
			}
			if most == ib.MaxRetries {
				assert.Equal(t, 100, retries)
			} else {
				assert.EqualValues(t, most, retries, "request %d", request)
			}
			r.Take(2)
			r.Complete(2)
			assert.False(t, r.Probing())
		}
	}
}

func TestRequesterGivesUpWhenItsTimeIsOver(t *testing.T) {
	short := ib.Retries{Timeout: 10, Count: 3}
	for _, tc := range []struct {
		limits       ib.Retries
		why          ib.Refusal
		waited, want time.Duration
	}{
		{short, ib.RefusedForGood, 0, 4 * 4096 << 10},
		{short, ib.RefusedForGood, time.Second, 0},
		{short, ib.RefusedForNow, 0, time.Second},
		{ib.Retries{Timeout: 20}, ib.RefusedForNow, 0, 4096 << 20},
	} {
		var r ib.Requester
		now := time.Hour
		for pause, retry := r.Unanswered(now, tc.waited, tc.limits, tc.why); retry; pause, retry = r.Unanswered(now, 0, tc.limits, tc.why) {
			now += pause
		}
		assert.Equal(t, tc.want, now-time.Hour)
	}
	_, retry := new(ib.Requester).Unanswered(time.Hour, time.Hour, ib.Retries{}, ib.RefusedForGood)
	assert.True(t, retry, "a timeout of 0 is for ever")
}
