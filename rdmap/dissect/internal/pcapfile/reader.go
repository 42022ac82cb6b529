// Package pcapfile reads packets from pcap and pcapng files that may be
// gzipped, cut short or damaged.
package pcapfile

import (
	"bufio"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

// maxRecord bounds what a damaged length can make a Reader allocate. Capture
// tools stop at 256 KiB, and Linux's largest TCP packet is twice that.
const maxRecord = 1 << 20

var (
	// ErrFormat is the error for input that is not a capture at all.
	ErrFormat = errors.New("not a pcap or pcapng file")
	// ErrTruncated is the error for a file that ends inside a record.
	ErrTruncated = errors.New("the file is truncated")
	// ErrDamaged is the error for a record that makes no sense.
	ErrDamaged = errors.New("the file is damaged")
)

// A Packet is one captured frame.
type Packet struct {
	Time     time.Time
	LinkType uint16 // gopacket's type has 8 bits, too few for Linux cooked v2
	Length   int    // on the wire, at least len(Data)
	Data     []byte // valid until the next call of Next
}

// wireLength trusts the bytes that were captured over a record's original length.
func wireLength(captured, original uint32) int { return int(max(captured, min(original, maxRecord))) }

// A Reader reads a capture as a stream.
type Reader struct {
	source source
	next   func() (Packet, error)
}

// A source remembers the error of the caller's reader, to tell it from damage.
type source struct {
	r   io.Reader
	err error
}

func (s *source) Read(b []byte) (int, error) {
	n, err := s.r.Read(b)
	if err != nil && err != io.EOF {
		s.err = err
	}
	return n, err
}

// NewReader reads the start of a capture.
func NewReader(in io.Reader) (*Reader, error) {
	r := &Reader{source: source{r: in}}
	if err := r.open(); err != nil {
		return nil, r.classify(inside(err))
	}
	return r, nil
}

func (r *Reader) open() error {
	in := bufio.NewReaderSize(&r.source, 16<<10)
	if magic, _ := in.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(in)
		if err != nil {
			return err
		}
		in = bufio.NewReader(unzipped)
	}
	magic, err := in.Peek(4)
	if err != nil && err != io.EOF {
		return err
	}
	switch string(magic) {
	case "\xa1\xb2\xc3\xd4":
		return r.openClassic(in, binary.BigEndian, time.Microsecond)
	case "\xa1\xb2\x3c\x4d":
		return r.openClassic(in, binary.BigEndian, time.Nanosecond)
	case "\xd4\xc3\xb2\xa1":
		return r.openClassic(in, binary.LittleEndian, time.Microsecond)
	case "\x4d\x3c\xb2\xa1":
		return r.openClassic(in, binary.LittleEndian, time.Nanosecond)
	case "\n\r\r\n":
		ng := &ngReader{in: in, order: binary.LittleEndian}
		r.next = ng.next
		_, _, err := ng.block()
		return err
	case "":
		return fmt.Errorf("%w: it is empty", ErrFormat)
	}
	if what, ok := lookalikes[string(magic)]; ok {
		return fmt.Errorf("%w: %s", ErrFormat, what)
	}
	return fmt.Errorf("%w: it starts with %+q", ErrFormat, magic)
}

var lookalikes = map[string]string{
	"\x28\xb5\x2f\xfd": "it is compressed with zstd; decompress it first",
	"\x04\x22\x4d\x18": "it is compressed with lz4; decompress it first",
	"\xfd7zX":          "it is compressed with xz; decompress it first",
	"BZh9":             "it is compressed with bzip2; decompress it first",
	"PK\x03\x04":       "it is a zip archive; extract it first",
	"\r\n\r\r":         "its line ends were converted, as if it were text; copy it again in binary mode",
}

// Next returns the next packet, or io.EOF after the last. Any other error ends
// the file too: it matches ErrTruncated or ErrDamaged, or is the input's own.
func (r *Reader) Next() (Packet, error) {
	p, err := r.next()
	if err != nil {
		return Packet{}, r.classify(err)
	}
	return p, nil
}

func (r *Reader) classify(err error) error {
	switch {
	case r.source.err != nil:
		return r.source.err
	case err == io.EOF, errors.Is(err, ErrFormat): //nolint:errorlint // io.EOF is never wrapped
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return ErrTruncated
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

// inside is for errors met where the file may not end.
func inside(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
