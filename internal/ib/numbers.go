package ib

import (
	"fmt"
	"math/bits"
	"time"
)

const mask24 = 1<<24 - 1

// A PSN is a 24-bit packet sequence number.
type PSN uint32

// MaxPSN is the last before they wrap.
const MaxPSN PSN = mask24

// Add is the PSN n packets later.
func (p PSN) Add(n uint32) PSN { return (p + PSN(n)) & mask24 }

// Previous is the PSN before.
func (p PSN) Previous() PSN { return p.Add(mask24) }

// Since is how many packets after q it comes, modulo 2^24.
func (p PSN) Since(q PSN) uint32 { return uint32(p-q) & mask24 }

func (p PSN) String() string { return fmt.Sprintf("%#06x", uint32(p)) }

// An MTU is the most payload in a packet, numbered as in enum ibv_mtu.
type MTU uint8

// The smallest and the largest MTU.
const (
	MTU256  MTU = 1
	MTU4096 MTU = 5
)

// MTUOf is the MTU of exactly that many bytes, if there is one.
func MTUOf(bytes int) (MTU, bool) {
	m := MTU(bits.Len(uint(bytes)) - 8)
	return m, m.Valid() && m.Bytes() == bytes
}

// Valid reports whether m is one of the five.
func (m MTU) Valid() bool { return m >= MTU256 && m <= MTU4096 }

// Bytes is its size.
func (m MTU) Bytes() int { return 128 << m }

// Packets is how many a message of n bytes takes.
func (m MTU) Packets(n uint32) uint32 {
	if n == 0 {
		return 1
	}
	return (n-1)>>(7+m) + 1
}

// A Timeout is how long a requester waits for an answer, as a power of two. 0 is
// for ever (§9.7.6.1.3).
type Timeout uint8

// MaxTimeout is nearly two and a half hours.
const MaxTimeout Timeout = 31

// Duration is 0 for a Timeout of 0.
func (t Timeout) Duration() time.Duration {
	if t == 0 {
		return 0
	}
	return 4096 << t
}

// TimeoutOf is the shortest Timeout of at least d, if there is one.
func TimeoutOf(d time.Duration) (Timeout, bool) {
	t := Timeout(1)
	for t < MaxTimeout && t.Duration() < d {
		t++
	}
	return t, t.Duration() >= d
}

// An RNRTimer is how long a requester should wait after it found no receive (§9.7.5.2.8).
type RNRTimer uint8

// MaxRNRTimer is the largest number. The longest wait is that of 0.
const MaxRNRTimer RNRTimer = 31

// Duration starts at 10 µs, and from 2 on doubles with every second step.
func (t RNRTimer) Duration() time.Duration {
	const unit = 10 * time.Microsecond
	switch t {
	case 0:
		return unit << 16
	case 1:
		return unit
	}
	return unit * time.Duration(2+t%2) << (t/2 - 1)
}

// RNRTimerOf is the shortest RNRTimer of at least d, if there is one.
func RNRTimerOf(d time.Duration) (RNRTimer, bool) {
	for t := RNRTimer(1); t <= MaxRNRTimer; t++ {
		if t.Duration() >= d {
			return t, true
		}
	}
	return 0, d <= RNRTimer(0).Duration()
}

// MaxRetries is the largest retry count. For a missing receive it means for ever.
const MaxRetries = 7

// A Syndrome is an acknowledgement's verdict (§9.7.5.2).
type Syndrome uint8

// The syndromes. Ack gives no credit count, and RNR takes an RNRTimer in its low bits.
const (
	Ack               Syndrome = 0x1F
	RNR               Syndrome = 0x20
	NakSequence       Syndrome = 0x60
	NakInvalidRequest Syndrome = 0x61
	NakAccess         Syndrome = 0x62
	NakOperation      Syndrome = 0x63
)

// IsAck reports whether it is a positive acknowledgement.
func (s Syndrome) IsAck() bool { return s&0x60 == 0 }

// RNRTimer gives the wait of a receiver that was not ready, if that is what s says.
func (s Syndrome) RNRTimer() (RNRTimer, bool) { return RNRTimer(s & 0x1F), s&0x60 == RNR }

func (s Syndrome) String() string {
	if wait, ok := s.RNRTimer(); ok {
		return fmt.Sprintf("RNR NAK, wait %v", wait.Duration())
	}
	switch {
	case s.IsAck():
		return "ACK"
	case s >= NakSequence && s <= NakOperation:
		return "NAK, " + [...]string{"PSN sequence error", "invalid request", "remote access error", "remote operation error"}[s&3]
	}
	return fmt.Sprintf("syndrome %#02x", uint8(s))
}
