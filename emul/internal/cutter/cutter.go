// Package cutter finds the frame and FPDU boundaries in an MPA stream, for the
// packages that watch or disturb the emulator's traffic.
package cutter

import (
	"bytes"
	"errors"
	"io"

	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/mpa"
)

// A Cutter cuts one direction of a connection into its setup frame and FPDUs.
// It judges nothing but lengths.
type Cutter struct {
	held         []byte
	framed       bool  // the Request or Reply has passed
	fabric       bool  // it was that of the roce or ib fabric
	opaque       bool  // boundaries are lost, so bytes pass as they come
	wantsMarkers bool  // the frame asked for markers in the other direction
	offset       int64 // since the frame
}

// WantsMarkers reports whether the frame asked for markers in the other direction.
func (c *Cutter) WantsMarkers() bool { return c.wantsMarkers }

// Write emits each unit that b completes. The unit is valid only during emit.
func (c *Cutter) Write(b []byte, markers bool, emit func([]byte)) {
	if len(c.held) > 0 {
		c.held = append(c.held, b...)
		b = c.held
	}
	for len(b) > 0 {
		n := c.cut(b, markers)
		if n == 0 {
			break
		}
		emit(b[:n])
		b = b[n:]
	}
	c.held = append(c.held[:0], b...)
}

// Flush gives up on the unit in progress.
func (c *Cutter) Flush(emit func([]byte)) {
	if len(c.held) > 0 {
		emit(c.held)
		c.held, c.opaque = nil, true
	}
}

// cut returns the length of the unit that b starts with, or 0 if b ends inside it.
func (c *Cutter) cut(b []byte, markers bool) int {
	if c.opaque {
		return len(b)
	}
	// A fabric's stream may have a second Request, and none of its FPDUs starts as one.
	if !c.framed || c.fabric && bytes.HasPrefix(b, []byte("MPA")) {
		f, n, err := mpa.ParseFrame(b)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return 0
		} else if err != nil {
			c.opaque = true
			return len(b)
		}
		c.framed, c.wantsMarkers, c.fabric = true, f.Markers, f.Revision == ib.Revision
		return n
	}
	d := mpa.Decoder{Markers: markers}
	d.Resume(c.offset)
	n, _ := d.Peek(b)
	if len(b) < n {
		return 0
	}
	c.offset += int64(n)
	return n
}
