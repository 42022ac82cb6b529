package ring

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestQueueAgreesWithASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q Queue[int]
		var model []int
		next := 0
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for range rapid.IntRange(1, 5).Draw(t, "count") {
					next++
					*q.Push(), model = next, append(model, next)
				}
			},
			"pop": func(t *rapid.T) {
				for range rapid.IntRange(0, len(model)).Draw(t, "count") {
					q.Pop()
					model = model[1:]
				}
			},
			"reserve": func(t *rapid.T) { q.Reserve(rapid.IntRange(0, 20).Draw(t, "room")) },
			"": func(t *rapid.T) {
				require.Equal(t, len(model), q.Len())
				for i, want := range model {
					require.Equal(t, want, *q.At(i))
				}
			},
		})
	})
}

func TestGrowingKeepsTheOrderOfAWrappedQueue(t *testing.T) {
	var q Queue[int]
	q.Reserve(4)
	for i := range 8 {
		if *q.Push() = i; i == 2 || i == 3 {
			q.Pop()
		}
	}
	require.Equal(t, 6, q.Len())
	for i := range 6 {
		assert.Equal(t, i+2, *q.At(i))
	}
}

func TestAReservedQueueDoesNotAllocate(t *testing.T) {
	const room = 5
	queues := make([]Queue[int], 2) // AllocsPerRun warms up with the first
	for i := range queues {
		queues[i].Reserve(room)
	}
	assert.Zero(t, testing.AllocsPerRun(1, func() {
		q := &queues[0]
		queues = queues[1:]
		for range 100 {
			if q.Push(); q.Len() == room {
				q.Pop()
			}
		}
	}))
}
