package iwarpconn

import (
	"slices"
	"sort"

	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
)

const (
	// batchBytes stay in the cache between their CRC and their copy into the socket.
	batchBytes = 500_000
	// stageBytes of them may be copies, which a peer that does not read can make us keep.
	stageBytes = batchBytes / 2
	// maxParts bounds a batch's buffers and its records, well within IOV_MAX.
	maxParts = 256
)

// A batch is FPDUs on their way to one system call. Headers, trailers and small
// payloads are staged in it; large payloads stay in their regions.
type batch struct {
	stage  []byte // never moves
	mark   int    // stage[mark:] is not in parts yet
	size   int    // bytes not yet written
	record int    // bytes of the last record, which is not in records yet
	single bool   // that record must fit one segment
	fitted bool   // the MSS has been read for this batch

	ending              bool // it takes no more messages
	sealed              bool
	parts, allParts     [][]byte      // what is left to write, and the whole
	records, allRecords []sock.Record // likewise

	held   memory.Pins // the regions that parts point into
	lifted bool        // held is let go while the socket is full
	stale  bool        // a window among them has been unbound

	// If a region goes while it is let go, the stream must still reach the end of an FPDU.
	written int
	bounds  []bound // where the FPDUs that point into regions start and end
	rescue  []byte  // a copy of the stream from written to the next bound
	reads   []servedRead

	fpdu   [][]byte // scratch: the parts of one FPDU
	vector sock.Vector
}

// A bound is a place between two FPDUs of a batch.
type bound struct {
	offset int
	left   uint32 // payload of its message that follows
}

// A servedRead is a Read whose response a batch sends from its region.
type servedRead struct {
	request rdmap.Request // as it came
	// Offsets in the stream: where the response starts, and where the batch last needs the region.
	start, end uint64
}

// nextBound is the first bound that has not been passed, or else the batch's end.
func (b *batch) nextBound() bound {
	i := sort.Search(len(b.bounds), func(i int) bool { return b.bounds[i].offset >= b.written })
	if i == len(b.bounds) {
		return bound{offset: b.written + b.size}
	}
	return b.bounds[i]
}

func (b *batch) reset() {
	if b.stage == nil {
		b.stage = make([]byte, 0, stageBytes+mpa.MaxFPDU)
	}
	b.stage, b.allParts, b.allRecords = b.stage[:0], b.allParts[:0], b.allRecords[:0]
	b.mark, b.size, b.record, b.sealed, b.lifted, b.stale = 0, 0, 0, false, false, false
	b.written, b.bounds, b.rescue, b.ending = 0, b.bounds[:0], b.rescue[:0], false
	b.reads, b.single, b.fitted = b.reads[:0], false, false
}

func (b *batch) full() bool {
	return b.size >= batchBytes || len(b.stage) >= stageBytes || len(b.allParts) >= maxParts || len(b.allRecords) >= maxParts
}

// flushStage makes a part of what has been staged since the last.
func (b *batch) flushStage() {
	if b.mark < len(b.stage) {
		b.allParts = append(b.allParts, b.stage[b.mark:])
		b.mark = len(b.stage)
	}
}

// cut ends a record.
func (b *batch) cut() {
	if b.record > 0 {
		b.allRecords = append(b.allRecords, sock.Record{Len: b.record, Whole: b.single})
		b.record, b.single = 0, false
	}
}

// seal readies the batch for writing.
func (b *batch) seal() {
	b.flushStage()
	b.cut()
	b.parts, b.records, b.sealed = b.allParts, b.allRecords, true
}

// consume drops n bytes that have been written. single is that of [segments].
func (b *batch) consume(n, single int) {
	if n > 0 {
		b.size, b.written, b.rescue = b.size-n, b.written+n, b.rescue[:0]
	}
	if b.size == 0 {
		return
	}
	for left := n; left > 0; {
		k := min(left, len(b.parts[0]))
		if b.parts[0], left = b.parts[0][k:], left-k; len(b.parts[0]) == 0 {
			b.parts = b.parts[1:]
		}
	}
	for left := n; left > 0; {
		r := &b.records[0]
		k := min(left, r.Len)
		// The rest of a record that has begun must follow at once.
		if r.Len, r.Whole, left = r.Len-k, false, left-k; r.Len == 0 {
			b.records = b.records[1:]
		}
	}
	// A short write can stop anywhere. If a long record went on from there, TCP
	// would cut all the rest of it between multiples of 4. A short one may have a pad,
	// and must not be divided.
	if odd := -b.written & 3; n > 0 && odd != 0 && single > 0 && b.records[0].Len > single {
		b.records[0].Len -= odd
		b.records = slices.Insert(b.records, 0, sock.Record{Len: odd})
	}
}

// lift lets go of the regions, so that closing one never waits for the peer.
func (b *batch) lift() {
	if len(b.held) > 0 && len(b.rescue) == 0 {
		next := b.nextBound()
		b.rescue = b.appendUnwritten(b.rescue, next.offset-b.written)
	}
	b.held.Lift()
	b.lifted = true
	// What has been written may have completed, and its memory is then free to go.
	b.held = slices.DeleteFunc(b.held, func(p memory.Pin) bool { return p.End <= b.written })
}

// appendUnwritten copies the next n bytes that are to be written.
func (b *batch) appendUnwritten(dst []byte, n int) []byte {
	for i := 0; n > 0; i++ {
		part := b.parts[i][:min(n, len(b.parts[i]))]
		dst, n = memory.AppendRacing(dst, part), n-len(part)
	}
	return dst
}

// renew undoes lift, unless a region or window has gone meanwhile.
func (b *batch) renew() bool {
	if b.lifted && (b.stale || !b.held.Renew()) {
		return false
	}
	b.lifted = false
	return true
}
