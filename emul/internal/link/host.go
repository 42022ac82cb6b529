// Package link carries a stream of MPA frames over one connection, whatever they
// hold. It does the I/O of MPA setup, gives the stream reads and writes that never
// block, notices a peer that has vanished, and closes without losing data.
package link

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/progress"
)

// Config is what all the links of a Host have in common.
type Config struct {
	Kind      Kind
	KeepAlive time.Duration // negative for none
	Linger    time.Duration
	Spin      int
	// Taps returns those of a new connection.
	Taps func(local, remote netip.AddrPort, initiator bool) []Tap
}

// A Kind is a way to read and write connections.
type Kind uint8

// The kinds. Package sock explains the first two.
const (
	Native     Kind = iota
	Portable        // sockets too, which callers poll
	Goroutines      // any net.Conn
)

// A Host is the links of one provider.
type Host struct {
	Config
	Engine *progress.Engine
	// Closing ends when Close starts to wait for the workers.
	Closing context.Context

	stop    context.CancelFunc
	workers sync.WaitGroup
	inputs  FreeList[[64 << 10]byte]

	mu          sync.Mutex
	undelivered int   // closed connections that may have lost data unreported
	lastLoss    error // why one of them did
}

// NewHost starts a host.
func NewHost(cfg Config) (h *Host, err error) {
	h = &Host{Config: cfg}
	if cfg.Kind == Goroutines {
		h.Engine = progress.WithoutSockets()
	} else if h.Engine, err = progress.Start(cfg.Kind == Native, cfg.Spin); err != nil {
		return nil, err
	}
	h.Closing, h.stop = context.WithCancel(context.Background())
	return h, nil
}

// Go runs f in the background, and has Close wait for it. It may be called only on
// behalf of something that must be closed before the host.
func (h *Host) Go(f func()) { h.workers.Go(f) }

// Close waits for the links, all of which have been ended, to finish closing. It
// fails if any may have lost data and has not said so.
func (h *Host) Close() error {
	h.stop()
	h.workers.Wait()
	h.Engine.Close()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.undelivered > 1 {
		return fmt.Errorf("%w, and likewise for %d more", h.lastLoss, h.undelivered-1)
	}
	return h.lastLoss
}

func (h *Host) noteUndelivered(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.undelivered++
	h.lastLoss = err
}
