package pcapfile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"time"
)

// Block types and options of pcapng.
const (
	blockSection   = 0x0A0D0D0A
	blockInterface = 1
	blockObsolete  = 2
	blockSimple    = 3
	blockEnhanced  = 6

	optionResolution = 9
	optionOffset     = 14

	maxInterfaces = 1 << 16
)

// An ngReader reads pcapng. pcapgo's reader will not do for files from anywhere:
// it allocates whatever a length says, panics on short options, takes a cut file
// for a whole one, and drops the top of link types.
type ngReader struct {
	in         *bufio.Reader
	order      binary.ByteOrder
	interfaces []ngInterface
	buf        []byte
}

type ngInterface struct {
	linkType  uint16
	snap      uint32
	perSecond uint64 // timestamp units
	offset    int64  // seconds
}

func (r *ngReader) next() (Packet, error) {
	for {
		kind, body, err := r.block()
		if err != nil {
			return Packet{}, err
		}
		switch kind {
		case blockInterface:
			if err := r.addInterface(body); err != nil {
				return Packet{}, err
			}
		case blockEnhanced, blockObsolete:
			return r.packet(kind, body)
		case blockSimple:
			return r.simplePacket(body)
		}
	}
}

// block reads one block, and returns its body if it is of a kind that matters.
func (r *ngReader) block() (kind uint32, body []byte, err error) {
	head, err := r.in.Peek(12)
	if err != nil && len(head) == 0 {
		return 0, nil, err
	} else if err != nil {
		return 0, nil, inside(err)
	}
	if kind = r.order.Uint32(head); kind == blockSection {
		switch string(head[8:]) {
		case "\x1a\x2b\x3c\x4d":
			r.order = binary.BigEndian
		case "\x4d\x3c\x2b\x1a":
			r.order = binary.LittleEndian
		default:
			return 0, nil, errors.New("a section has no byte-order mark")
		}
		r.interfaces = r.interfaces[:0]
	}
	length := r.order.Uint32(head[4:])
	wanted := kind == blockSection || kind == blockInterface || kind == blockObsolete || kind == blockSimple || kind == blockEnhanced
	if length < 12 || length%4 != 0 || wanted && length > maxRecord {
		return 0, nil, fmt.Errorf("a block claims %d bytes", length)
	}
	keep := length
	if !wanted {
		keep = 4
		if _, err := io.CopyN(io.Discard, r.in, int64(length-keep)); err != nil {
			return 0, nil, inside(err)
		}
	}
	r.buf = slices.Grow(r.buf[:0], int(keep))[:keep]
	if _, err := io.ReadFull(r.in, r.buf); err != nil {
		return 0, nil, inside(err)
	}
	if again := r.order.Uint32(r.buf[keep-4:]); again != length {
		return 0, nil, fmt.Errorf("a block starts with length %d and ends with %d", length, again)
	}
	if wanted {
		body = r.buf[8 : keep-4]
	}
	if kind == blockSection && (len(body) < 16 || r.order.Uint16(body[4:]) != 1) {
		return 0, nil, errors.New("a section is not of pcapng version 1")
	}
	return kind, body, nil
}

func (r *ngReader) addInterface(body []byte) error {
	if len(body) < 8 {
		return errors.New("an interface block is too short")
	}
	if len(r.interfaces) == maxInterfaces {
		return fmt.Errorf("a section has more than %d interfaces", maxInterfaces)
	}
	ifc := ngInterface{linkType: r.order.Uint16(body), snap: r.order.Uint32(body[4:]), perSecond: 1e6}
	for options := body[8:]; len(options) >= 4; {
		code, n := r.order.Uint16(options), int(r.order.Uint16(options[2:]))
		if code == 0 || n > len(options)-4 {
			break
		}
		switch value := options[4 : 4+n]; {
		case code == optionResolution && n == 1:
			if ifc.perSecond = unitsPerSecond(value[0]); ifc.perSecond == 0 {
				return fmt.Errorf("an interface has timestamp resolution %#x", value[0])
			}
		case code == optionOffset && n == 8:
			ifc.offset = int64(r.order.Uint64(value))
		}
		options = options[4+(n+3)&^3:]
	}
	r.interfaces = append(r.interfaces, ifc)
	return nil
}

// unitsPerSecond returns 0 for a resolution that 64 bits cannot hold.
func unitsPerSecond(resolution byte) uint64 {
	if resolution&0x80 != 0 {
		return 1 << (resolution & 0x7F)
	}
	if resolution > 19 {
		return 0
	}
	units := uint64(1)
	for range resolution {
		units *= 10
	}
	return units
}

func (r *ngReader) packet(kind uint32, body []byte) (Packet, error) {
	if len(body) < 20 {
		return Packet{}, errors.New("a packet block is too short")
	}
	id := r.order.Uint32(body)
	if kind == blockObsolete {
		id = uint32(r.order.Uint16(body))
	}
	if id >= uint32(len(r.interfaces)) {
		return Packet{}, fmt.Errorf("a packet names interface %d of %d", id, len(r.interfaces))
	}
	captured, data := r.order.Uint32(body[12:]), body[20:]
	if captured > uint32(len(data)) {
		return Packet{}, fmt.Errorf("a packet claims %d bytes in a block of %d", captured, len(data))
	}
	ifc := r.interfaces[id]
	stamp := uint64(r.order.Uint32(body[4:]))<<32 | uint64(r.order.Uint32(body[8:]))
	hi, lo := bits.Mul64(stamp%ifc.perSecond, 1e9)
	nanos, _ := bits.Div64(hi, lo, ifc.perSecond)
	// The mask keeps a damaged time within the years that can be printed.
	seconds := (int64(stamp/ifc.perSecond) + ifc.offset) & (1<<37 - 1)
	return Packet{
		Time:     time.Unix(seconds, int64(nanos)).UTC(),
		LinkType: ifc.linkType,
		Length:   wireLength(captured, r.order.Uint32(body[16:])),
		Data:     data[:captured],
	}, nil
}

func (r *ngReader) simplePacket(body []byte) (Packet, error) {
	if len(body) < 4 || len(r.interfaces) == 0 {
		return Packet{}, errors.New("a simple packet block is too short or has no interface")
	}
	ifc, data := r.interfaces[0], body[4:]
	length := min(r.order.Uint32(body), maxRecord)
	captured := min(length, uint32(len(data)))
	if ifc.snap != 0 {
		captured = min(captured, ifc.snap)
	}
	return Packet{Time: time.Unix(0, 0).UTC(), LinkType: ifc.linkType, Length: int(length), Data: data[:captured]}, nil
}
