// Package perftest is the engine of perftest's latency and bandwidth tests, and of
// their two counterparts on plain TCP.
//
// A side is one end of a test on either transport: it greets the peer, times each
// size and publishes the results. An RDMA test is a session, which follows the
// control protocol's script and owns a connSet, the data connections. For each
// size it makes an exchange (latency) or a stream (bandwidth) over them.
package perftest

import (
	"time"

	"github.com/goiwarp/iwarp/bench/internal/measure"
	"github.com/goiwarp/iwarp/verbs"
)

// A Config is one end of a test. It has been checked, and its defaults are filled
// in. Package bench's Suite documents the fields that the two share.
type Config struct {
	Name string
	// TCP is set for the tests on plain TCP, in which Op means nothing.
	TCP, Latency bool
	Op           verbs.Opcode
	// Size is the largest of Sizes.
	Size     int
	Sizes    []int
	AllSizes bool
	// DefaultSize is set if no size was asked for.
	DefaultSize bool
	// Type is RC unless the QPs connect by number.
	Type verbs.QPType
	Path Path

	Iterations, Warmup                                                int
	Duration, Margin                                                  time.Duration
	TxDepth, RxDepth, QPs                                             int
	SignalEvery, PostList, Inline, Outstanding, Rate                  int
	Bidirectional, SRQ, Verify, Events, NoPeak, KeepSamples, Gigabits bool
	CPUs                                                              []int
	// Endless repeats the one size, for Duration each time, until the run is stopped.
	Endless, Reversed bool
	Gap               time.Duration
	// One of the two rates may limit a sender, which then posts Burst messages at a time.
	MessagesPerSecond, BytesPerSecond float64
	Burst                             int

	// Terms must be equal at two iwarp ends.
	Terms []Term

	OnStart    func(Setup)
	OnProgress func(size int, fraction float64) // may be nil
	OnResult   func(measure.Result)

	// client is the end that sends and measures. With Reversed, it is the one that listened.
	client bool
}

// A Term is a setting, with the flag that sets it and its value as text.
type Term struct {
	Key, Flag, Value string
	// Optional leaves the term unsaid if its value is NotGiven.
	Optional bool
}

// NotGiven is the value of a term that does not apply.
const NotGiven = "not given"

// Setup describes a test that is about to run.
type Setup struct {
	Perftest      string // the peer's version, if it is perftest
	Local, Remote string
	Device        verbs.DeviceAttr
	Info          verbs.ConnInfo
	// MTU and GID are zero unless the QPs connect by number.
	MTU int
	GID verbs.GIDEntry
}

// MaxQPs is the most data connections that a test can have.
const MaxQPs = 1 << connBits

// sends reports whether each message takes a receive.
func (c *Config) sends() bool {
	return c.Op == verbs.OpSend || c.Op == verbs.OpSendImm || c.Op == verbs.OpWriteImm
}

func (c *Config) unreliable() bool { return c.Type != verbs.RC }

// recvHeader is how many bytes come before a message in its receive.
func (c *Config) recvHeader() int {
	if c.Type == verbs.UD {
		return verbs.GRHLen
	}
	return 0
}

func (c *Config) atomic() bool   { return c.Op == verbs.OpFetchAdd || c.Op == verbs.OpCmpSwap }
func (c *Config) fetches() bool  { return c.Op == verbs.OpRead || c.atomic() }
func (c *Config) sendBW() bool   { return c.sends() && !c.Latency }
func (c *Config) readBW() bool   { return c.Op == verbs.OpRead && !c.Latency }
func (c *Config) writeBW() bool  { return c.Op == verbs.OpWrite && !c.Latency }
func (c *Config) writeLat() bool { return c.Op == verbs.OpWrite && c.Latency }

// requestsPerMessage is 2 where each Write is checked by reading it back.
func (c *Config) requestsPerMessage() int {
	if c.Verify && c.writeBW() {
		return 2
	}
	return 1
}

func (c *Config) sendDepth() int { return c.TxDepth*c.requestsPerMessage() + spareRequests }

// recvDepth is even, because perftest's sender takes it to be.
func (c *Config) recvDepth() int { return max(c.RxDepth+c.RxDepth%2, 1) }

// slots says through how many buffers, how far apart, messages of a size walk.
// As in perftest, small ones spread over a page so as not to share a cache line.
func (c *Config) slots(size, cycle, line int) (n, stride int) {
	stride = (size + line - 1) / line * line
	switch {
	case c.Latency:
		return 1, stride
	case c.Verify:
		return c.TxDepth, stride
	}
	return max(cycle/stride, 1), stride
}

// span is how many bytes the slots of any size cover.
func (c *Config) span(cycle, line int) int {
	n, stride := c.slots(c.Size, cycle, line)
	return max(n*stride, cycle)
}
