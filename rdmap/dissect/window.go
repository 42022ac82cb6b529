package dissect

import (
	"sort"

	"github.com/goiwarp/iwarp/rdmap/dissect/internal/tcpflow"
)

// A window is the part of a stream that has arrived and is not yet decoded. It
// knows which packet each byte came in. Zeros stand for bytes that were not
// captured, so that an FPDU with a hole still leads to the next.
type window struct {
	buf    []byte
	offset int64 // of buf in the stream
	spans  []span
}

// A span is the bytes of one packet, or one hole.
type span struct {
	start, end int64
	hole       bool
	at         tcpflow.Stamp
}

const spanCost = 56 // bytes of memory

func (w *window) size() int { return len(w.buf) + spanCost*len(w.spans) }

// extend gives a span to the last n bytes of buf.
func (w *window) extend(n int, hole bool, at tcpflow.Stamp) {
	end := w.offset + int64(len(w.buf))
	w.spans = append(w.spans, span{end - int64(n), end, hole, at})
}

func (w *window) drop(n int) {
	w.buf, w.offset = w.buf[n:], w.offset+int64(n)
	for len(w.spans) > 0 && w.spans[0].end <= w.offset {
		w.spans = w.spans[1:]
	}
}

// spanOf returns the span that holds buf[i].
func (w *window) spanOf(i int) *span {
	at := w.offset + int64(i)
	return &w.spans[sort.Search(len(w.spans), func(j int) bool { return w.spans[j].end > at })]
}

// packetRest is how many bytes are left of the first span.
func (w *window) packetRest() int { return int(w.spans[0].end - w.offset) }

func (w *window) startsPacket() bool { return w.spans[0].start == w.offset }

// endsPacket reports whether a span ends after the first n bytes.
func (w *window) endsPacket(n int) bool { return w.spanOf(n-1).end == w.offset+int64(n) }

// cutWithin reports whether a packet begins strictly inside buf[from:to].
func (w *window) cutWithin(from, to int) bool {
	first, last := w.spanOf(from), w.spanOf(to-1)
	return first != last && !first.hole && !last.hole
}

// known is how many of the first n bytes come before any hole.
func (w *window) known(n int) int {
	n = min(n, len(w.buf))
	for _, s := range w.spans {
		if start := int(max(s.start-w.offset, 0)); start >= n {
			break
		} else if s.hole {
			return start
		}
	}
	return n
}
