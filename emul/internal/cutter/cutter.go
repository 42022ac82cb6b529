// Package cutter finds the frame and FPDU boundaries in an MPA stream, for the
// packages that watch or disturb the emulator's traffic.
package cutter

import (
	"bytes"
	"encoding/binary"
)

// A Cutter cuts one direction of a connection into its setup frame and FPDUs.
// It judges nothing but lengths.
type Cutter struct {
	held         []byte
	framed       bool // the Request or Reply has passed
	opaque       bool // boundaries are lost, so bytes pass as they come
	wantsMarkers bool // the frame asked for markers in the other direction
	offset       int  // since the frame, modulo the marker interval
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
	const key = "MPA ID Re"
	if !c.framed && !bytes.HasPrefix([]byte(key), b[:min(len(b), len(key))]) {
		c.opaque = true
	}
	if c.opaque {
		return len(b)
	}
	if !c.framed {
		if len(b) < 20 {
			return 0
		}
		n := 20 + int(binary.BigEndian.Uint16(b[18:]))
		if len(b) < n {
			return 0
		}
		c.framed, c.wantsMarkers = true, b[16]&0x80 != 0
		return n
	}
	at := 0
	if markers && c.offset == 0 {
		at = 4
	}
	if len(b) < at+2 {
		return 0
	}
	n := (2+int(binary.BigEndian.Uint16(b[at:]))+3)&^3 + 4
	for m := -c.offset & 511; markers && m < n; m += 512 {
		n += 4
	}
	if len(b) < n {
		return 0
	}
	c.offset = (c.offset + n) % 512
	return n
}
