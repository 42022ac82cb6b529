//go:build ibverbs

package ibv

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// record posts a signaled request for each 'S' and an unsignaled one for each 'u'.
func record(l *ledger, requests string) {
	for _, r := range requests {
		seq := l.posted.Add(1) - 1
		*l.slot(seq) = slot{id: 100 + seq, signaled: r == 'S'}
	}
}

func newLedger(depth int, requests string) *ledger {
	l := new(ledger)
	l.init(depth)
	record(l, requests)
	return l
}

func swept(l *ledger) (seqs []uint64) {
	l.sweep(func(seq uint64) {
		l.complete(seq, false)
		seqs = append(seqs, seq)
	})
	return seqs
}

func TestLedgerHoldsItsDepth(t *testing.T) {
	l := newLedger(3, "uuS")
	for round := range uint64(5) {
		next := l.posted.Load()
		require.True(t, l.full(next))
		require.Equal(t, 100+3*round+2, l.complete(next-1, true).id)
		require.True(t, l.full(next), "before the completion is polled")
		l.freed.Store(l.tail)
		require.False(t, l.full(next+2))
		require.True(t, l.full(next+3))
		record(l, "uuS")
	}
}

func TestLedgerKeepsAnOvertakenRequest(t *testing.T) {
	l := newLedger(4, "SuS")
	require.NotNil(t, l.complete(2, true))
	require.Zero(t, l.tail)
	require.EqualValues(t, 100, l.complete(0, true).id)
	require.EqualValues(t, 3, l.tail)
}

func TestLedgerDropsStrayCompletions(t *testing.T) {
	l := newLedger(2, "SS")
	require.Nil(t, l.complete(2, true), "never posted")
	require.NotNil(t, l.complete(1, true))
	require.Nil(t, l.complete(1, false), "repeated")
	require.NotNil(t, l.complete(0, true))
	record(l, "S")
	require.Nil(t, l.complete(0, false), "its slot is another's")
}

func TestLedgerFlush(t *testing.T) {
	for name, tt := range map[string]struct {
		given, late       string
		failed            []uint64
		certain, possible bool
		want              []uint64
	}{
		"idle":                      {},
		"unsignaled may be done":    {given: "uu", possible: true},
		"signaled is owed":          {given: "uSu", certain: true, possible: true, want: []uint64{1, 2}},
		"all after a failure":       {given: "uuu", failed: []uint64{1}, certain: true, possible: true, want: []uint64{2}},
		"flushed by the device":     {given: "Su", failed: []uint64{0, 1}},
		"never given to the device": {given: "u", late: "uS", possible: true, want: []uint64{1, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLedger(8, tt.given+tt.late)
			l.stopped = uint64(len(tt.given))
			for _, seq := range tt.failed {
				l.complete(seq, false)
			}
			certain, possible := l.awaited()
			require.Equal(t, [2]bool{tt.certain, tt.possible}, [2]bool{certain, possible})
			require.Equal(t, tt.want, swept(l))
			require.Empty(t, swept(l))
			record(l, "u")
			require.Equal(t, []uint64{l.posted.Load() - 1}, swept(l))
		})
	}
}
