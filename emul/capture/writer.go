package capture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/ib"
)

// A Writer records connections in one pcapng stream. It is safe for concurrent
// use, and can serve several providers.
type Writer struct {
	mu       sync.Mutex
	out      io.Writer
	file     *os.File // set if the Writer opened it
	ng       *pcapgo.NgWriter
	blocks   bytes.Buffer // so that each write to out holds whole blocks
	packet   gopacket.SerializeBuffer
	conns    map[*conn]struct{} // those that some end has not closed
	lone     map[ends]*conn     // those whose other end may yet be tapped
	unopened []*conn            // those whose handshake is not yet written
	opened   uint32
	closed   bool
	err      error

	roce          []byte // the packet being made
	managementPSN ib.PSN
	toldSynthetic bool
}

// Create makes or truncates the named file and records into it.
func Create(name string) (*Writer, error) {
	f, err := os.Create(name)
	if err != nil {
		return nil, fmt.Errorf("capture: %w", err)
	}
	w, err := NewWriter(f)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	w.file = f
	return w, nil
}

// NewWriter writes a pcapng header to out and records into it. The emulator
// waits for each write, so out should be quick.
func NewWriter(out io.Writer) (*Writer, error) {
	w := &Writer{
		out:    out,
		packet: gopacket.NewSerializeBuffer(),
		conns:  make(map[*conn]struct{}),
		lone:   make(map[ends]*conn),
	}
	w.ng, w.err = pcapgo.NewNgWriterInterface(&w.blocks,
		pcapgo.NgInterface{Name: "emul", LinkType: layers.LinkTypeRaw},
		pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{
			Application: "iwarp emulator",
			OS:          runtime.GOOS,
			Comment:     "The TCP payload is real. Segment boundaries and TCP and IP headers are synthetic.",
		}})
	w.flush()
	if w.err != nil {
		return nil, fmt.Errorf("capture: %w", w.err)
	}
	return w, nil
}

// Hooks returns the hooks that feed the Writer.
func (w *Writer) Hooks() emul.Hooks { return emul.Hooks{Tap: w.tap} }

// Close records what open connections still hold, stops recording, and closes
// the file if [Create] opened it. It returns the first error that the Writer
// met: a failed write ends the recording but not the traffic. It can be repeated.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		for c := range w.conns {
			c.drain()
		}
		w.open()
		w.flush()
		w.closed = true
		w.conns, w.lone = nil, nil
		if w.file != nil {
			w.fail(w.file.Close())
		}
	}
	if w.err != nil {
		return fmt.Errorf("capture: %w", w.err)
	}
	return nil
}

func (w *Writer) tap(local, remote netip.AddrPort, initiator bool) emul.Tap {
	local, remote = plain(local), plain(remote)
	key, side := ends{local, remote}, initiatorSide
	if !initiator {
		key, side = ends{remote, local}, responderSide
	}
	var t emul.Tap
	w.record(func() {
		c := w.lone[key]
		if c != nil && !c.tapped[side] {
			delete(w.lone, key)
		} else {
			w.opened++
			c = newConn(w, key, w.opened)
			w.conns[c], w.lone[key] = struct{}{}, c
		}
		c.tapped[side], c.open[side] = true, true
		t = &tap{c, side}
	})
	return t
}

// plain drops what an IP header does not carry.
func plain(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
}

func (w *Writer) forget(c *conn) {
	delete(w.conns, c)
	if w.lone[c.ends] == c {
		delete(w.lone, c.ends)
	}
}

// record runs step and writes out its packets, unless recording has ended.
func (w *Writer) record(step func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed && w.err == nil {
		step()
		w.flush()
	}
}

func (w *Writer) writePacket(when time.Time, ls ...gopacket.SerializableLayer) {
	if w.err == nil {
		w.err = gopacket.SerializeLayers(w.packet, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ls...)
	}
	if w.err == nil {
		b := w.packet.Bytes()
		w.err = w.ng.WritePacket(gopacket.CaptureInfo{Timestamp: when, CaptureLength: len(b), Length: len(b)}, b)
	}
}

// writeCommented writes a packet with those comments that are not empty, which
// pcapgo cannot.
func (w *Writer) writeCommented(packet []byte, comments []string) {
	const enhancedPacket, optionComment = 6, 1
	w.fail(w.ng.Flush())
	le, b, now := binary.LittleEndian, w.blocks.AvailableBuffer(), uint64(time.Now().UnixNano())
	size := uint32(len(packet))
	for _, word := range [...]uint32{enhancedPacket, 0, 0, uint32(now >> 32), uint32(now), size, size} {
		b = le.AppendUint32(b, word)
	}
	pad := func(b []byte) []byte { return append(b, make([]byte, -len(b)&3)...) }
	b = pad(append(b, packet...))
	bare := len(b)
	for _, c := range comments {
		if c != "" {
			b = pad(append(le.AppendUint16(le.AppendUint16(b, optionComment), uint16(len(c))), c...))
		}
	}
	if len(b) > bare {
		b = le.AppendUint32(b, 0) // the end of the options
	}
	length := uint32(len(b) + 4)
	le.PutUint32(b[4:], length)
	w.blocks.Write(le.AppendUint32(b, length))
}

func (w *Writer) flush() {
	if w.err == nil {
		w.err = w.ng.Flush()
	}
	if w.err == nil {
		_, w.err = w.blocks.WriteTo(w.out)
	}
}

func (w *Writer) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}
