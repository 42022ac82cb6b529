package ib_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/goiwarp/iwarp/internal/ib"
)

func TestPSNsWrap(t *testing.T) {
	assert.EqualValues(t, 1, ib.PSN(0xFFFFFE).Add(3))
	assert.Equal(t, ib.MaxPSN, ib.PSN(0).Previous())
	assert.EqualValues(t, 6, ib.PSN(7).Previous())
	assert.EqualValues(t, 3, ib.PSN(1).Since(0xFFFFFE))
	assert.EqualValues(t, 0xFFFFFF, ib.PSN(4).Since(5))
	assert.Equal(t, "0x00002a", ib.PSN(42).String())
}

func TestMTUs(t *testing.T) {
	codes := map[int]ib.MTU{256: 1, 512: 2, 1024: 3, 2048: 4, 4096: 5} // enum ibv_mtu
	for bytes := -1; bytes <= 1<<14; bytes++ {
		got, ok := ib.MTUOf(bytes)
		if want, valid := codes[bytes]; ok != valid || ok && got != want {
			t.Errorf("MTUOf(%d) = %d, %v", bytes, got, ok)
		}
	}
	for bytes, mtu := range codes {
		n := uint32(bytes)
		assert.Equal(t, bytes, mtu.Bytes())
		assert.Zero(t, ib.MaxPayload%bytes)
		for size, want := range map[uint32]uint32{0: 1, 1: 1, n: 1, n + 1: 2, 3 * n: 3, 1 << 31: 1 << 31 / n, 1<<32 - 1: 1 << 31 / n * 2} {
			assert.Equal(t, want, mtu.Packets(size), "%d bytes with MTU %d", size, bytes)
		}
	}
	assert.False(t, ib.MTU(0).Valid())
	assert.False(t, ib.MTU(6).Valid())
}

// rdma_set_option(3) gives a timeout as 4.096 µs times 2 to its power.
func TestTimeouts(t *testing.T) {
	for code, want := range map[ib.Timeout]string{0: "0s", 1: "8.192µs", 14: "67.108864ms", 18: "1.073741824s", 31: "2h26m36.093022208s"} {
		assert.Equal(t, want, code.Duration().String())
	}
	for code := ib.Timeout(1); code <= ib.MaxTimeout; code++ {
		got, ok := ib.TimeoutOf(code.Duration())
		assert.True(t, ok && got == code, code)
		got, ok = ib.TimeoutOf(code.Duration() + 1)
		assert.True(t, ok == (code < ib.MaxTimeout) && (!ok || got == code+1), code)
	}
}

// The man pages have no such table. These are the waits that tshark 4.0 shows.
func TestRNRTimers(t *testing.T) {
	for i, micros := range [32]time.Duration{
		655360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280, 1920,
		2560, 3840, 5120, 7680, 10240, 15360, 20480, 30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
	} {
		code, want := ib.RNRTimer(i), micros*time.Microsecond
		assert.Equal(t, want, code.Duration())
		got, ok := ib.RNRTimerOf(want)
		assert.True(t, ok && got == code, code)
		got, ok = ib.RNRTimerOf(want + 1)
		assert.True(t, ok == (code != 0) && (!ok || got == (code+1)%32), code)
	}
}

func TestSyndromes(t *testing.T) {
	for s, want := range map[ib.Syndrome]string{
		0x00: "ACK", 0x1F: "ACK", 0x2C: "RNR NAK, wait 640µs", 0x40: "syndrome 0x40", 0x60: "NAK, PSN sequence error",
		0x61: "NAK, invalid request", 0x62: "NAK, remote access error", 0x63: "NAK, remote operation error", 0x64: "syndrome 0x64",
	} {
		assert.Equal(t, want, s.String())
		assert.Equal(t, want == "ACK", s.IsAck(), want)
	}
}
