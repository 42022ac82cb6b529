package iwarpconn

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/emul/internal/progress"
	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/verbs"
)

// An offer is a record as a socket was given it, whether or not it took all of it.
type offer struct {
	sock.Record
	start, mss int
	begun      bool // it is the rest of a record that a short write stopped in
}

// A recorder is a link that keeps what is written to it.
type recorder struct {
	link.Link
	random  *rand.Rand
	sizes   []int // the MSS becomes one of these after each batch
	mss     int
	gathers bool
	short   bool // writes stop anywhere

	wire    []byte
	offers  []offer
	stopped bool
}

func (r *recorder) MSS() int         { return r.mss }
func (r *recorder) Gathers() bool    { return r.gathers }
func (r *recorder) Want(sock.Events) {}

func (r *recorder) Write(_ *sock.Vector, parts [][]byte, records []sock.Record, _ bool) (int, error) {
	data := slices.Concat(parts...)
	n := len(data)
	if r.short {
		// Ends of records are where trailers are, so stop near one often.
		if n = min(n, r.random.IntN(20000)); r.random.IntN(2) == 0 {
			n = max(records[0].Len-r.random.IntN(12), 0)
		}
	}
	at := 0
	for _, record := range records {
		r.offers = append(r.offers, offer{record, len(r.wire) + at, r.mss, r.stopped})
		if at+record.Len > n {
			r.stopped = r.stopped || n > at
			break
		}
		at, r.stopped = at+record.Len, false
	}
	if r.wire = append(r.wire, data[:n]...); n == len(data) {
		r.mss = r.sizes[r.random.IntN(len(r.sizes))]
	}
	return n, nil
}

// A completer is a QP whose sends all succeed.
type completer struct {
	workq.Owner
	queue *workq.SendQueue
}

func (c completer) CompleteSend() {
	c.queue.Retired++
	c.queue.Freed.Add(1)
}

// send transmits bursts of Sends and Writes, with CRCs on, and returns their data.
func (r *recorder) send(t *testing.T, bursts int, size func(*rand.Rand) int) (sent []byte) {
	const depth = 64
	domain, region, pair, mu := &memory.Domain{Table: new(memory.Table)}, new(memory.Region), new(workq.Pair), new(progress.Mutex)
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	require.NoError(t, region.Register(domain, data, 0, 0, nil))
	pair.Owner = completer{queue: &pair.Send}
	pair.Memory.Open(domain, mu)
	pair.Send.Init(&verbs.QPConfig{SendDepth: depth, MaxSendSGE: 1})

	r.mss = r.sizes[0]
	c := new(Stack).NewConn(pair, mu)
	c.stream.Init(mpa.Terms{CRC: true}, (*buffers)(c))
	c.link, c.tx.enc, c.tx.direct = r, mpa.Encoder{CRC: true}, r.gathers
	c.fitSegments()
	for range bursts {
		for range 1 + r.random.IntN(depth) {
			buf := data[r.random.IntN(100):][:size(r.random)]
			op := []verbs.Opcode{verbs.OpSend, verbs.OpWrite}[r.random.IntN(2)]
			pair.Send.Post(&verbs.SendWR{Op: op, SGL: []verbs.SGE{{Buf: buf, LKey: verbs.LKey(region.Key)}}}, uint32(len(buf)))
			sent = append(sent, buf...)
		}
		for pair.Send.Retired < pair.Send.Posted {
			c.transmit()
		}
	}
	return sent
}

// decode checks the CRCs. It returns the payloads, and tells of each offset in the
// stream whether a cut there would be inside a trailer.
func decode(t *testing.T, wire []byte) (data []byte, inTrailer []bool) {
	inTrailer = make([]bool, len(wire)+1)
	decoder := mpa.Decoder{CRC: true}
	for at := 0; at < len(wire); {
		ulpdu, n, err := decoder.Next(wire[at:])
		if err != nil || n == 0 {
			t.Fatalf("no whole FPDU at offset %d: %v", at, err)
		}
		const taggedHeader, untaggedHeader, taggedBit = 14, 18, 0x80
		header := untaggedHeader
		if ulpdu[0]&taggedBit != 0 {
			header = taggedHeader
		}
		data = append(data, ulpdu[header:]...)
		for i := 2 + int(binary.BigEndian.Uint16(wire[at:])) + 1; i < n; i++ {
			inTrailer[at+i] = true
		}
		at += n
	}
	return data, inTrailer
}

// cutsTrailer tries every cut that TCP may make in a record. SACK blocks and the peer's
// window can shorten any segment by a multiple of 4.
func (o offer) cutsTrailer(inTrailer []bool) (at int, cuts bool) {
	end := o.start + o.Len
	if o.Len > o.mss-36 {
		step := 4
		if o.mss%4 != 0 {
			step = 1
		}
		for at := o.start + step; at < end; at += step {
			if inTrailer[at] {
				return at, true
			}
		}
	}
	return end, inTrailer[end]
}

// Where a short write stops is the kernel's choice. All other cuts are the sender's.
func TestFourByteRule(t *testing.T) {
	traffic := map[string]func(*rand.Rand) int{
		"small":         func(r *rand.Rand) int { return r.IntN(100) },
		"about one MSS": func(r *rand.Rand) int { return 1300 + r.IntN(200) },
		"mixed":         func(r *rand.Rand) int { return r.IntN([]int{8, 200, 3000, 20000}[r.IntN(4)]) },
	}
	for name, size := range traffic {
		for _, sizes := range [][]int{{1448}, {1398}, {8948}, {1448, 1398, 536, 1460, 8948, 32741}} {
			for _, short := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s/mss=%v/short=%t", name, sizes, short), func(t *testing.T) {
					for seed := range uint64(4) {
						r := &recorder{random: rand.New(rand.NewPCG(seed, 0)), sizes: sizes, gathers: seed%2 == 0, short: short}
						sent := r.send(t, 8, size)
						data, inTrailer := decode(t, r.wire)
						require.True(t, slices.Equal(sent, data), "seed %d: the data has changed", seed)
						r.checkOffers(t, inTrailer)
					}
				})
			}
		}
	}
}

func (r *recorder) checkOffers(t *testing.T, inTrailer []bool) {
	for _, o := range r.offers {
		if at, cuts := o.cutsTrailer(inTrailer); cuts {
			t.Fatalf("TCP may cut the record %+v inside a trailer, at %d", o, at)
		}
		// A portable socket joins a record to those before it, unless it is Whole.
		joined := o
		joined.mss %= 4
		if at, cuts := joined.cutsTrailer(inTrailer); cuts && !o.Whole && !o.begun && o.start%4 == 0 && len(r.sizes) == 1 {
			t.Fatalf("the record %+v is not Whole, though it must not be cut at %d", o, at)
		}
	}
}

// The rule must not cost segmentation offload.
func TestLongMessagesGoInLongRecords(t *testing.T) {
	r := &recorder{random: rand.New(rand.NewPCG(1, 0)), sizes: []int{1448}, gathers: true}
	sent := r.send(t, 1, func(*rand.Rand) int { return 64<<10 + 1 })
	assert.Greater(t, len(sent)/len(r.offers), 10*1448)
}
