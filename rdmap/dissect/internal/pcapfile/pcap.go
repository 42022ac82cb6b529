package pcapfile

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"time"
)

// A classicReader reads pcap. pcapgo's reader ends the file at a record that is
// longer than the snap length or than its own original length, and some writers
// make both.
type classicReader struct {
	in       io.Reader
	order    binary.ByteOrder
	unit     time.Duration // of a timestamp's fraction
	linkType uint16
	head     [16]byte
	buf      []byte
}

func (r *Reader) openClassic(in io.Reader, order binary.ByteOrder, unit time.Duration) error {
	var header [24]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return err
	}
	if major, minor := order.Uint16(header[4:]), order.Uint16(header[6:]); major != 2 || minor != 4 {
		return fmt.Errorf("its version is %d.%d, not 2.4", major, minor)
	}
	r.next = (&classicReader{in: in, order: order, unit: unit, linkType: uint16(order.Uint32(header[20:]))}).next
	return nil
}

func (r *classicReader) next() (Packet, error) {
	if _, err := io.ReadFull(r.in, r.head[:]); err != nil {
		return Packet{}, err
	}
	word := func(i int) uint32 { return r.order.Uint32(r.head[4*i:]) }
	seconds, fraction, captured, original := word(0), word(1), word(2), word(3)
	if captured > maxRecord {
		return Packet{}, fmt.Errorf("a packet claims %d bytes", captured)
	}
	r.buf = slices.Grow(r.buf[:0], int(captured))[:captured]
	if _, err := io.ReadFull(r.in, r.buf); err != nil {
		return Packet{}, inside(err)
	}
	return Packet{
		Time:     time.Unix(int64(seconds), int64(fraction)*int64(r.unit)).UTC(),
		LinkType: r.linkType,
		Length:   wireLength(captured, original),
		Data:     r.buf,
	}, nil
}
