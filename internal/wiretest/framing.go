package wiretest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
)

// The keys and flags of a setup frame (RFC 5044 §7.1.1, RFC 6581 §6).
const (
	RequestKey = "MPA ID Req Frame"
	ReplyKey   = "MPA ID Rep Frame"

	M = 0x80
	C = 0x40
	R = 0x20
	S = 0x10
)

// The control flags of the enhanced word (RFC 6581 §9), and the depth that is
// not negotiated.
const (
	PeerToPeer = 0x80000000
	SendRTR    = 0x40000000
	WriteRTR   = 0x00008000
	ReadRTR    = 0x00004000

	Fixed = 0x3FFF
)

// Setup returns a Request or Reply. With S, private must begin with a Word.
func Setup(key string, flags, revision byte, private ...[]byte) []byte {
	data := bytes.Join(private, nil)
	return pack([]byte(key), flags, revision, uint16(len(data)), data)
}

// Word returns an enhanced word.
func Word(control uint32, ird, ord int) []byte {
	return pack(control | uint32(ird)<<16 | uint32(ord))
}

// ReadSetup reads one Request or Reply, and nothing after it.
func ReadSetup(r io.Reader) ([]byte, error) {
	frame := make([]byte, 20)
	if _, err := io.ReadFull(r, frame); err != nil {
		return nil, err
	}
	frame = append(frame, make([]byte, binary.BigEndian.Uint16(frame[18:]))...)
	_, err := io.ReadFull(r, frame[20:])
	return frame, err
}

// A Stream is one direction of a connection after its setup frame. Use it for
// either Frame or Read.
type Stream struct {
	CRC, Markers bool
	Offset       int // bytes so far
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (s *Stream) atMarker(ahead int) bool { return s.Markers && (s.Offset+ahead)%512 == 0 }

// Frame returns the next FPDUs, one for each ULPDU. With CRC off the field
// holds rubbish, which a receiver must ignore.
func (s *Stream) Frame(ulpdus ...[]byte) []byte {
	var all []byte
	for _, ulpdu := range ulpdus {
		body := pack(uint16(len(ulpdu)), ulpdu)
		for len(body)%4 != 0 {
			body = append(body, 0)
		}
		var out []byte
		if s.atMarker(0) {
			out = pack(uint32(0))
		}
		start := len(out)
		for ; len(body) > 0; body = body[4:] {
			out = append(out, body[:4]...)
			if s.atMarker(len(out)) {
				out = append(out, pack(uint16(0), uint16(len(out)-start))...)
			}
		}
		sum := uint32(0xdeadbeef)
		if s.CRC {
			sum = crc32.Checksum(out, castagnoli)
		}
		out = binary.LittleEndian.AppendUint32(out, sum)
		s.Offset += len(out)
		all = append(all, out...)
	}
	return all
}

// Read returns the ULPDU of the next FPDU. It fails unless the FPDU is, byte for
// byte, what Frame would have made of it. The error is io.EOF only between FPDUs.
func (s *Stream) Read(r io.Reader) ([]byte, error) {
	var raw, body []byte
	for size := 4; len(body) < size; {
		n := size - len(body)
		marker := s.atMarker(len(raw))
		if marker {
			n = 4
		} else if s.Markers {
			n = min(n, 512-(s.Offset+len(raw))%512)
		}
		piece := make([]byte, n)
		if _, err := io.ReadFull(r, piece); err != nil {
			if err == io.EOF && len(raw) > 0 {
				err = io.ErrUnexpectedEOF
			}
			return nil, err
		}
		raw = append(raw, piece...)
		if !marker {
			body = append(body, piece...)
			size = (2+int(binary.BigEndian.Uint16(body))+3)/4*4 + 4
		}
	}
	ulpdu := body[2:][:binary.BigEndian.Uint16(body)]
	want := s.Frame(ulpdu)
	if !s.CRC {
		raw, want = raw[:len(raw)-4], want[:len(want)-4]
	}
	if !bytes.Equal(raw, want) {
		return nil, fmt.Errorf("bad pad, marker or CRC in the %d-byte ULPDU %.32x that ends at %d", len(ulpdu), ulpdu, s.Offset)
	}
	return ulpdu, nil
}

// pack joins byte slices and big-endian integers.
func pack(fields ...any) []byte {
	out := []byte{}
	for _, field := range fields {
		var err error
		if out, err = binary.Append(out, binary.BigEndian, field); err != nil {
			panic(err)
		}
	}
	return out
}
