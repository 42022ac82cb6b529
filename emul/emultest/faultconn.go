package emultest

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/emul/internal/cutter"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
)

// A faultyConn cuts what is written to it into frames and FPDUs, applies the
// faults that count those, and sends the rest down its link.
type faultyConn struct {
	*link
	in *injector

	heard      cutter.Cutter // of what arrives, as far as the peer's frame
	peerFramed bool
	markers    atomic.Bool // the peer asked for them

	writing                sync.Mutex
	cutter                 cutter.Cutter
	decoder                mpa.Decoder
	scratch                []byte
	framed                 bool // our Request or Reply has passed
	fabric                 bool // it was that of RoCE or InfiniBand
	sendRTR                bool // our Request offered one, and no FPDU has been sent
	midMessage             bool
	held                   int64 // bytes in the cutter
	bytes, messages, fpdus int64
}

func newFaultyConn(c net.Conn, in *injector) *faultyConn {
	for _, t := range slices.Concat(in.triggers[Delay], in.triggers[Bandwidth]) {
		t.fired.Store(true)
	}
	return &faultyConn{link: newLink(c, in.delay, in.rate), in: in}
}

func (c *faultyConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if !c.peerFramed {
		c.heard.Write(b[:n], false, func([]byte) { c.peerFramed = true })
		c.markers.Store(c.heard.WantsMarkers())
	}
	if err != nil && c.wasCut.Load() {
		err = c.opError("read", syscall.ECONNRESET)
	}
	return n, err
}

// Write takes all of b or, if the link has no room in time, none of it.
func (c *faultyConn) Write(b []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := c.awaitRoom(); err != nil {
		return 0, err
	}
	// The count stops where a cut does, so what went before it completes.
	start, cut := c.bytes+c.held, false
	c.cutter.Write(b, c.markers.Load(), func(unit []byte) {
		cut = cut || !c.pass(slices.Clone(unit))
	})
	if cut {
		c.cut()
		return int(max(c.bytes-start, 0)), c.opError("write", syscall.ECONNRESET)
	}
	c.held = start + int64(len(b)) - c.bytes
	return len(b), nil
}

// pass sends a frame or FPDU, and reports whether the connection survives it.
func (c *faultyConn) pass(unit []byte) bool {
	// A fabric's stream may have a second Request.
	if !c.framed || c.fabric && bytes.HasPrefix(unit, []byte("MPA")) {
		f, _, _ := mpa.ParseFrame(unit)
		c.framed, c.fabric, c.sendRTR = true, f.Revision == ib.Revision, !f.Reply && f.RTR&mpa.RTRSend != 0
	} else if !c.passFPDU(unit) {
		return false
	}
	end := c.bytes + int64(len(unit))
	cut := c.in.take(CutByte, c.bytes, end)
	if cut != nil {
		end = cut.At - 1
	}
	sendUpTo := func(upTo int64) {
		c.send(unit[:upTo-c.bytes])
		unit, c.bytes = unit[upTo-c.bytes:], upTo
	}
	for t := c.in.take(StallByte, c.bytes, end); t != nil; t = c.in.take(StallByte, c.bytes, end) {
		sendUpTo(t.At - 1)
		c.stall(t.Duration)
	}
	sendUpTo(end)
	return cut == nil
}

// passFPDU counts one of the emulator's own FPDUs, so that is well formed.
func (c *faultyConn) passFPDU(fpdu []byte) bool {
	c.decoder.Markers = c.markers.Load()
	c.scratch = append(c.scratch[:0], fpdu...) // decoding removes markers in place
	ulpdu, _, _ := c.decoder.Next(c.scratch)
	classify := c.classifySegment
	if c.fabric {
		classify = classifyPacket
	}
	payload, counts, first := classify(ulpdu)
	if !counts {
		return true
	}
	if first {
		c.messages++
		if c.in.take(Cut, c.messages-1, c.messages) != nil {
			return false
		}
		if t := c.in.take(Stall, c.messages-1, c.messages); t != nil {
			c.stall(t.Duration)
		}
	}
	c.fpdus++
	if t := c.in.take(Corrupt, c.fpdus-1, c.fpdus); t != nil {
		// The payload or, without one, the CRC: a damaged length would only hang.
		i := len(fpdu) - 1
		if len(payload) > 0 {
			if i -= mpa.TrailerLen(len(ulpdu)) + int(t.random/8%uint64(len(payload))); c.fabric {
				i -= ib.Pad(len(payload))
			}
		}
		fpdu[i] ^= 1 << (t.random % 8)
	}
	return true
}

// classifySegment gives the payload of an iWARP segment, whether faults count it, and
// whether it starts a message.
func (c *faultyConn) classifySegment(ulpdu []byte) (payload []byte, counts, first bool) {
	var h ddp.Header
	payload, _ = h.Parse(ulpdu)
	if first = !c.midMessage; first && c.isSetup(&h, payload) {
		return payload, false, first
	}
	c.midMessage = !h.Last
	return payload, true, first
}

// classifyPacket is classifySegment on RoCE and InfiniBand.
func classifyPacket(ulpdu []byte) (payload []byte, counts, first bool) {
	var e ib.Envelope
	var p ib.Packet
	_ = e.Parse(ulpdu, &p)
	t := p.Opcode.Traits()
	hasEffect := len(p.Payload) > 0 || p.Length > 0 || t.Has(ib.IsSend|ib.IsAtomic|ib.HasImm)
	return p.Payload, hasEffect && p.Opcode.Operation() != ib.Acknowledge, t.Has(ib.First)
}

// isSetup reports an RTR, or any other Write, Read Request or Read Response of no bytes.
func (c *faultyConn) isSetup(h *ddp.Header, payload []byte) bool {
	sendRTR := c.sendRTR
	c.sendRTR = false
	if op, _ := rdmap.Classify(h); op == rdmap.OpReadRequest {
		req, _ := rdmap.ParseReadRequest(payload)
		return req.Size == 0
	}
	return len(payload) == 0 && (h.Tagged || sendRTR)
}
