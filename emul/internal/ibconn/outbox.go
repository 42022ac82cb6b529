package ibconn

import (
	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/mpa"
)

const (
	// batchBytes is eight of the largest FPDUs, which stay in the cache between their
	// CRC and their copy into the socket.
	batchBytes = 8 * ib.MaxPayload
	// stageBytes of them may be copied as they are framed.
	stageBytes = batchBytes / 2
	// maxParts is well within IOV_MAX.
	maxParts = 256
	// directBytes is the payload from which a copy costs more than two more buffers
	// in the system call.
	directBytes = 2048
)

// An outbox is FPDUs on their way to one system call. Only within stream.transmit does
// it point into regions, so that closing one never waits for the peer.
type outbox struct {
	stage  []byte
	mark   int // stage[mark:] is not in parts yet
	direct int // bytes that are in parts and not in stage
	parts  [][]byte
	held   memory.Pins

	fpdu   [][]byte // scratch: the parts of one FPDU
	record [1]sock.Record
	vector sock.Vector
}

func (b *outbox) size() int { return len(b.stage) + b.direct }

func (b *outbox) full() bool {
	return b.size() >= batchBytes || len(b.stage) >= stageBytes || len(b.parts) >= maxParts
}

func (b *outbox) reset() {
	const room = batchBytes + mpa.MaxFPDU
	if cap(b.stage) != room {
		b.stage = make([]byte, 0, room)
	}
	b.stage, b.mark, b.direct, b.parts = b.stage[:0], 0, 0, b.parts[:0]
}

// begin starts an FPDU for a packet with n bytes of payload, and returns where.
func (b *outbox) begin(e *ib.EncodedEnvelope, p *ib.Packet, n int) (start int) {
	start = len(b.stage)
	b.stage = p.AppendHeaders(append(mpa.AppendLength(b.stage, ib.EnvelopeLen+p.Opcode.HeaderLen()+n+ib.Pad(n)), e[:]...), n)
	return start
}

var zeros [3]byte

// seal ends an FPDU whose n bytes of payload have been appended to the stage.
func (b *outbox) seal(enc *mpa.Encoder, start, n int) {
	b.stage = enc.Seal(append(b.stage, zeros[:ib.Pad(n)]...), start)
}

// sealDirect ends an FPDU whose n bytes of payload, fpdu[1:], stay in their regions.
func (b *outbox) sealDirect(enc *mpa.Encoder, start, n int) {
	b.fpdu[0] = b.stage[start:]
	b.flushStage()
	b.parts, b.direct = append(b.parts, b.fpdu[1:]...), b.direct+n
	pad := zeros[:ib.Pad(n)]
	b.fpdu = append(b.fpdu, pad)
	b.stage = enc.AppendTrailer(append(b.stage, pad...), b.fpdu)
}

// flushStage makes a part of what has been staged since the last.
func (b *outbox) flushStage() {
	if b.mark < len(b.stage) {
		b.parts = append(b.parts, b.stage[b.mark:])
		b.mark = len(b.stage)
	}
}

// copyRest stages in another box all but the first n bytes of parts.
func (b *outbox) copyRest(to *outbox, n int) {
	for _, part := range b.parts {
		skip := min(n, len(part))
		to.stage, n = memory.AppendRacing(to.stage, part[skip:]), n-skip
	}
}
