package emul_test

import (
	"bytes"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

// A victim is a connection with two receives posted, whose peer is about to
// break a rule.
type victim struct {
	*side
	peer      *peer
	bystander *side // another connection of the same provider
	mem       *region
	untouched []*region
}

const victimSize = 64

var eight = []byte("8 bytes.")

// memory registers a region that the offence must leave as it is.
func (v *victim) memory(pd verbs.PD, addr verbs.Addr, access verbs.Access) *region {
	g := v.register(pd, noise(1, victimSize), addr, access)
	v.untouched = append(v.untouched, g)
	return g
}

// A target is a place that the peer may not use for 8 bytes, with the code for a
// tagged segment and the code for a Read or Atomic Request.
type target struct {
	name           string
	tagged, source wire.Code
	place          func(v *victim, right verbs.Access) wire.Place
}

var (
	invalidSTag  = wire.Code{1, 1, 0}
	invalidRKey  = wire.Code{0, 1, 0}
	taggedBounds = wire.Code{1, 1, 1}
	sourceBounds = wire.Code{0, 1, 1}
	badOpcode    = wire.Code{0, 2, 6}
	streamError  = wire.Code{0, 2, 7}
	noBuffer     = wire.Code{1, 2, 2}
	badMSN       = wire.Code{1, 2, 3}
)

var targets = []target{
	{"STag zero", invalidSTag, invalidRKey, func(v *victim, _ verbs.Access) wire.Place {
		return wire.Place{TO: v.mem.place().TO}
	}},
	{"wrong key byte", invalidSTag, invalidRKey, func(v *victim, _ verbs.Access) wire.Place {
		return wire.Place{STag: v.mem.place().STag ^ 1, TO: v.mem.place().TO}
	}},
	{"closed region", invalidSTag, invalidRKey, func(v *victim, _ verbs.Access) wire.Place {
		g := v.memory(v.pd, 0, allAccess)
		place := g.place()
		require.NoError(v.t, g.Close())
		return place
	}},
	{"invalidated region", invalidSTag, invalidRKey, func(v *victim, _ verbs.Access) wire.Place {
		v.do(verbs.SendWR{Op: verbs.OpLocalInvalidate, Invalidate: v.mem.Remote().RKey})
		return v.mem.place()
	}},
	{"closed window", invalidSTag, invalidRKey, func(v *victim, right verbs.Access) wire.Place {
		mw := v.bind(v.mem, 8, 16, right)
		place := placeOf(mw.Remote())
		require.NoError(v.t, mw.Close())
		return place
	}},
	{"no right", invalidSTag, wire.Code{0, 1, 2}, func(v *victim, right verbs.Access) wire.Place {
		return v.memory(v.pd, 0, allAccess&^right).place()
	}},
	{"window without the right", invalidSTag, wire.Code{0, 1, 2}, func(v *victim, right verbs.Access) wire.Place {
		return placeOf(v.bind(v.mem, 8, 16, (verbs.RemoteRead|verbs.RemoteWrite|verbs.RemoteAtomic)&^right).Remote())
	}},
	{"before the region", taggedBounds, sourceBounds, func(v *victim, _ verbs.Access) wire.Place {
		return v.mem.place().Add(-8)
	}},
	{"after the region", taggedBounds, sourceBounds, func(v *victim, _ verbs.Access) wire.Place {
		return v.mem.place().Add(victimSize)
	}},
	{"4 GiB after the region", taggedBounds, sourceBounds, func(v *victim, _ verbs.Access) wire.Place {
		return wire.Place{STag: v.mem.place().STag, TO: v.mem.place().TO + 1<<32}
	}},
	{"one byte over a window", taggedBounds, sourceBounds, func(v *victim, right verbs.Access) wire.Place {
		return placeOf(v.bind(v.mem, 8, 15, right).Remote()).Add(8)
	}},
	{"before a window", taggedBounds, sourceBounds, func(v *victim, right verbs.Access) wire.Place {
		return placeOf(v.bind(v.mem, 8, 16, right).Remote()).Add(-8)
	}},
	{"another PD", wire.Code{1, 1, 2}, wire.Code{0, 1, 3}, func(v *victim, _ verbs.Access) wire.Place {
		return v.memory(v.bystander.pd, 0, allAccess).place()
	}},
	{"another connection's window", wire.Code{1, 1, 2}, wire.Code{0, 1, 3}, func(v *victim, right verbs.Access) wire.Place {
		return placeOf(v.sibling().bind(v.mem, 8, 16, right).Remote())
	}},
}

// sibling makes a second connection in the victim's PD.
func (v *victim) sibling() *side {
	s, _ := v.scriptedOn(v.pd, verbs.QPConfig{})
	return s
}

// topmost returns a place from which 16 bytes wrap around the address space.
func (v *victim) topmost() wire.Place {
	return v.memory(v.pd, math.MaxUint64-victimSize-7, allAccess).place().Add(victimSize - 4)
}

// reading leaves a Read of 16 bytes unanswered, and returns its sink.
func (v *victim) reading() wire.Place {
	v.post(verbs.SendWR{ID: 7, Op: verbs.OpRead, SGL: v.mem.sgl(8, 16), Remote: remoteElsewhere})
	v.peer.expect(wire.ReadRequest(1, v.mem.place().Add(8), 16, elsewhere))
	return v.mem.place().Add(8)
}

// adding leaves a FetchAdd unanswered, and returns its request ID.
func (v *victim) adding() uint32 {
	v.post(verbs.SendWR{ID: 7, Op: verbs.OpFetchAdd, SGL: v.mem.sgl(8, 8), Remote: remoteElsewhere})
	return requestID(v.peer.recv())
}

func requestID(atomic []byte) uint32 { return wire.PlaceAt(wire.Payload(atomic)[4:]).STag }

// An offence is a segment that must bring a Terminate.
type offence struct {
	name    string
	code    wire.Code
	echo    int
	segment func(v *victim) []byte
	// recv is the status of the first receive if that is not StatusFlushed, and
	// send that of the request left unanswered, if there is one.
	recv, send verbs.Status
}

func just(segment []byte) func(*victim) []byte { return func(*victim) []byte { return segment } }

func sendInvalidate(stag uint32) []byte {
	return wire.Untagged(wire.OpSendInvalidate, stag, 0, 1, 0, eight)
}

func offences() []offence {
	const tagged, untagged, read = wire.EchoTagged, wire.EchoUntagged, wire.EchoRead
	send := wire.Send(1, eight)
	emptyWrite := wire.Write(elsewhere, nil)
	emptyRead := wire.ReadRequest(1, elsewhere, 0, elsewhere)
	all := []offence{
		{name: "Write/TO wrap", code: wire.Code{1, 1, 3}, echo: tagged, segment: func(v *victim) []byte {
			return wire.Write(v.topmost(), make([]byte, 16))
		}},
		{name: "Write/DDP version 0", code: wire.Code{1, 1, 4}, echo: tagged, segment: just(wire.With(emptyWrite, 0, 0xC0))},
		{name: "Write/DDP version 2", code: wire.Code{1, 1, 4}, echo: tagged, segment: func(v *victim) []byte {
			return wire.With(wire.Write(v.mem.place(), eight), 0, 0xC2)
		}},
		{name: "Write/RDMAP version 0", code: wire.Code{0, 2, 5}, echo: tagged, segment: func(v *victim) []byte {
			return wire.With(wire.Write(v.mem.place(), eight), 1, 0x00)
		}},
		{name: "Write/untagged", code: badOpcode, echo: untagged, segment: just(wire.Untagged(wire.OpWrite, 0, 0, 1, 0, eight))},
		{name: "Write/larger than the region", code: taggedBounds, echo: tagged, segment: func(v *victim) []byte {
			return wire.Write(v.mem.place(), make([]byte, math.MaxUint16-tagged))
		}},

		{name: "Send/queue 4", code: wire.Code{1, 2, 1}, echo: untagged, segment: just(wire.Untagged(wire.OpSend, 0, 4, 1, 0, eight))},
		{name: "Send/queue 256", code: wire.Code{1, 2, 1}, echo: untagged, segment: just(wire.Untagged(wire.OpSend, 0, 256, 1, 0, eight))},
		{name: "Send/MSN 0", code: badMSN, echo: untagged, segment: just(wire.Send(0, eight))},
		{name: "Send/MSN beyond the receives", code: badMSN, echo: untagged, segment: just(wire.Send(3, eight))},
		{name: "Send/MO beyond the receive", code: wire.Code{1, 2, 4}, echo: untagged,
			segment: just(wire.Untagged(wire.OpSend, 0, 0, 1, victimSize+1, eight))},
		{name: "Send/MO that wraps", code: wire.Code{1, 2, 4}, echo: untagged,
			segment: just(wire.Untagged(wire.OpSend, 0, 0, 1, math.MaxUint32-3, eight))},
		{name: "Send/too long", code: wire.Code{1, 2, 5}, echo: untagged, recv: verbs.StatusLocalLength,
			segment: just(wire.Send(1, make([]byte, victimSize+1)))},
		{name: "Send/too long in its second segment", code: wire.Code{1, 2, 5}, echo: untagged, recv: verbs.StatusLocalLength,
			segment: func(v *victim) []byte {
				segments := wire.Split(wire.Send(1, make([]byte, victimSize+1)), victimSize)
				v.peer.send(segments[0])
				return segments[1]
			}},
		{name: "Send/DDP version 0", code: wire.Code{1, 2, 6}, echo: untagged, segment: just(wire.With(send, 0, 0x40))},
		{name: "Send/RDMAP version 2", code: wire.Code{0, 2, 5}, echo: untagged, segment: just(wire.With(send, 1, 0x83))},
		{name: "Send/tagged", code: badOpcode, echo: tagged, segment: func(v *victim) []byte {
			return wire.Tagged(wire.OpSend, v.mem.place(), eight)
		}},
		{name: "Send/on the Read queue", code: badOpcode, echo: untagged, segment: just(wire.Untagged(wire.OpSend, 0, 1, 1, 0, eight))},
		{name: "opcode 12", code: badOpcode, echo: untagged, segment: just(wire.Untagged(12, 0, 0, 1, 0, eight))},
		{name: "opcode 15", code: badOpcode, echo: untagged, segment: just(wire.Untagged(15, 0, 0, 1, 0, eight))},
		{name: "empty ULPDU", code: streamError, segment: just(nil)},
		{name: "short tagged header", code: streamError, segment: just(emptyWrite[:tagged-1])},
		{name: "short untagged header", code: streamError, segment: just(send[:untagged-1])},

		{name: "Invalidate/unknown STag", code: wire.Code{0, 1, 9}, echo: untagged, segment: func(v *victim) []byte {
			return sendInvalidate(v.mem.place().STag ^ 1)
		}},
		{name: "Invalidate/another PD", code: wire.Code{0, 1, 9}, echo: untagged, segment: func(v *victim) []byte {
			return sendInvalidate(v.memory(v.bystander.pd, 0, allAccess).place().STag)
		}},
		{name: "Invalidate/shared region", code: wire.Code{0, 1, 9}, echo: untagged, segment: func(v *victim) []byte {
			v.sibling()
			return sendInvalidate(v.mem.place().STag)
		}},
		{name: "Invalidate/another connection's window", code: wire.Code{0, 1, 9}, echo: untagged, segment: func(v *victim) []byte {
			return sendInvalidate(uint32(v.sibling().bind(v.mem, 0, 8, verbs.RemoteRead).Remote().RKey))
		}},
		{name: "Invalidate/local region", code: wire.Code{0, 1, 9}, echo: untagged, segment: func(v *victim) []byte {
			return sendInvalidate(v.memory(v.pd, 0, verbs.LocalWrite).place().STag)
		}},

		{name: "Immediate/7 bytes", code: streamError, echo: untagged, segment: just(wire.Untagged(wire.OpImmediate, 0, 0, 1, 0, eight[:7]))},
		{name: "Immediate/9 bytes", code: streamError, echo: untagged, segment: just(wire.Untagged(wire.OpImmediateSE, 0, 0, 1, 0, make([]byte, 9)))},

		{name: "Read/TO wrap", code: wire.Code{0, 1, 4}, echo: read, segment: func(v *victim) []byte {
			return wire.ReadRequest(1, elsewhere, 16, v.topmost())
		}},
		{name: "Read/4 GiB", code: sourceBounds, echo: read, segment: func(v *victim) []byte {
			return wire.ReadRequest(1, elsewhere, math.MaxUint32, v.mem.place())
		}},
		{name: "Read/MSN 0", code: badMSN, echo: untagged, segment: just(wire.ReadRequest(0, elsewhere, 0, elsewhere))},
		{name: "Read/short", code: streamError, echo: untagged, segment: just(emptyRead[:read-1])},
		{name: "Read/long", code: wire.Code{1, 2, 5}, echo: untagged, segment: just(append(emptyRead[:read:read], make([]byte, 100)...))},
		{name: "Read/on the Send queue", code: badOpcode, echo: untagged, segment: just(wire.With(emptyRead, 9, 0))},

		{name: "Atomic/unaligned", code: streamError, echo: untagged, segment: func(v *victim) []byte {
			return wire.FetchAdd(1, 1, v.mem.place().Add(4), 1, 0)
		}},
		{name: "Atomic/unaligned CmpSwap", code: streamError, echo: untagged, segment: func(v *victim) []byte {
			return wire.CmpSwap(1, 1, v.mem.place().Add(1), 0, math.MaxUint64, 0, 0)
		}},
		{name: "Atomic/operation 1", code: badOpcode, echo: untagged, segment: func(v *victim) []byte {
			return wire.With(wire.FetchAdd(1, 1, v.mem.place(), 1, 0), untagged+3, 1)
		}},
		{name: "Atomic/short", code: streamError, echo: untagged, segment: func(v *victim) []byte {
			return wire.FetchAdd(1, 1, v.mem.place(), 1, 0)[:untagged+51]
		}},

		{name: "Read Response/unrequested", code: badOpcode, echo: tagged, segment: func(v *victim) []byte {
			return wire.ReadResponse(v.mem.place(), eight)
		}},
		{name: "Read Response/to another region", code: invalidSTag, echo: tagged, send: verbs.StatusBadResponse, segment: func(v *victim) []byte {
			v.reading()
			return wire.ReadResponse(v.memory(v.pd, 0, allAccess).place().Add(8), make([]byte, 16))
		}},
		{name: "Read Response/to another offset", code: taggedBounds, echo: tagged, send: verbs.StatusBadResponse, segment: func(v *victim) []byte {
			return wire.ReadResponse(v.reading().Add(-1), make([]byte, 16))
		}},
		{name: "Read Response/long", code: taggedBounds, echo: tagged, send: verbs.StatusBadResponse, segment: func(v *victim) []byte {
			return wire.ReadResponse(v.reading(), make([]byte, 17))
		}},
		{name: "Read Response/short", code: streamError, echo: tagged, send: verbs.StatusBadResponse, segment: func(v *victim) []byte {
			return wire.ReadResponse(v.reading(), nil)
		}},
		{name: "Read Response/to an atomic", code: badOpcode, echo: tagged, send: verbs.StatusBadResponse, segment: func(v *victim) []byte {
			v.adding()
			return wire.ReadResponse(v.mem.place().Add(8), eight)
		}},
		{name: "Atomic Response/unrequested", code: badOpcode, echo: untagged, segment: just(wire.AtomicResponse(1, 1, 0))},
		{name: "Atomic Response/wrong ID", code: streamError, echo: untagged, send: verbs.StatusBadResponse, segment: func(v *victim) []byte {
			return wire.AtomicResponse(1, v.adding()+1, 0)
		}},
		{name: "Atomic Response/to a Read", code: badOpcode, echo: untagged, send: verbs.StatusBadResponse, segment: func(v *victim) []byte {
			v.reading()
			return wire.AtomicResponse(1, 1, 0)
		}},
	}
	for _, bad := range targets {
		all = append(all,
			offence{name: "Write/" + bad.name, code: bad.tagged, echo: tagged, segment: func(v *victim) []byte {
				return wire.Write(bad.place(v, verbs.RemoteWrite), eight)
			}},
			offence{name: "Read/" + bad.name, code: bad.source, echo: read, segment: func(v *victim) []byte {
				return wire.ReadRequest(1, elsewhere, 8, bad.place(v, verbs.RemoteRead))
			}},
			offence{name: "Atomic/" + bad.name, code: bad.source, echo: untagged, segment: func(v *victim) []byte {
				return wire.FetchAdd(1, 1, bad.place(v, verbs.RemoteAtomic), 1, 0)
			}})
	}
	return all
}

func TestTerminates(t *testing.T) {
	t.Parallel()
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		client, bystander := join(r, r)
		for _, o := range offences() {
			t.Run(o.name, func(t *testing.T) {
				v := &victim{bystander: bystander}
				v.side, v.peer = r.on(t).scripted()
				v.mem = v.memory(v.pd, 0, allAccess)
				v.postRecv(1, victimSize)
				second := v.postRecv(2, victimSize)
				witness := v.memory(v.pd, 0, allAccess)

				// What follows the offence is valid, or a second offence, and must be dropped.
				segment := o.segment(v)
				v.peer.send(segment, wire.Write(witness.place(), eight), wire.Send(1, eight), wire.Send(2, eight), nil)
				v.peer.expect(wire.Terminate(o.code, segment, o.echo))
				v.peer.expectFIN()

				requireTerminate(t, v.ended(), o.code, false)
				if o.send != verbs.StatusOK {
					v.expect(v.scq, 7, o.send)
				}
				v.expect(v.rcq, 1, max(o.recv, verbs.StatusFlushed))
				v.expect(v.rcq, 2, verbs.StatusFlushed)
				v.post(verbs.SendWR{ID: 8, Flags: verbs.Unsignaled})
				v.expect(v.scq, 8, verbs.StatusFlushed)
				v.expectEmpty(v.scq)
				v.expectEmpty(v.rcq)
				for _, g := range v.untouched {
					require.Equal(t, bytes.Join([][]byte{guard, noise(1, victimSize), guard}, nil), g.all)
				}
				require.Equal(t, make([]byte, victimSize), second.Bytes())
			})
			ping(client, bystander)
		}
	})
}
