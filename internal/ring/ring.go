// Package ring is a first-in, first-out queue that allocates only to grow.
package ring

import "math/bits"

// A Queue is empty and ready in its zero value.
type Queue[T any] struct {
	slots   []T // a power of two
	head, n int
}

// Len is the number of elements queued.
func (q *Queue[T]) Len() int { return q.n }

// At returns element i, counted from the oldest. It is valid until the next Push.
func (q *Queue[T]) At(i int) *T { return &q.slots[(q.head+i)&(len(q.slots)-1)] }

// Push adds an element for the caller to fill in. It may hold an old value.
func (q *Queue[T]) Push() *T {
	if q.n == len(q.slots) {
		q.Reserve(q.n + 1)
	}
	q.n++
	return q.At(q.n - 1)
}

// Pop drops the oldest element.
func (q *Queue[T]) Pop() {
	q.head = (q.head + 1) & (len(q.slots) - 1)
	if q.n--; q.n == 0 {
		q.head = 0 // a short queue stays in the cache
	}
}

// Reserve makes room for n elements in all.
func (q *Queue[T]) Reserve(n int) {
	if n <= len(q.slots) {
		return
	}
	slots := make([]T, 1<<bits.Len(uint(n-1)))
	for i := range q.n {
		slots[i] = *q.At(i)
	}
	q.slots, q.head = slots, 0
}
