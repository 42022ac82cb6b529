package stream

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

// The default and the limits of Config.Window.
const (
	DefaultWindow = 128 << 10
	MinWindow     = 1 << 10
	MaxWindow     = 64 << 20
)

// Config configures a listener or a dialer. The two ends need not agree.
type Config struct {
	// Window is how many bytes the peer may write ahead of Read. A connection
	// holds that much memory, and half as much again for what it writes itself.
	// Zero means DefaultWindow.
	Window int
	// HandshakeTimeout bounds the making of a connection. Zero means 10 seconds.
	HandshakeTimeout time.Duration
	// Linger is how long a connection that was closed goes on trying to deliver
	// what was written. Zero means 30 seconds.
	Linger time.Duration
	// Logger, if set, is told of what no call can return: a client that a listener
	// dropped, and a connection that gave up lingering.
	Logger *slog.Logger

	// Listen is for Listen. Its Backlog also bounds the connections that have been
	// made, or are being made, and that Accept has not returned.
	Listen  verbs.ListenConfig
	Resolve verbs.ResolveConfig // for a Dialer
}

// complete fills in the defaults and checks the rest.
func (cfg *Config) complete() error {
	cfg.Window = cmp.Or(cfg.Window, DefaultWindow)
	cfg.HandshakeTimeout = cmp.Or(cfg.HandshakeTimeout, 10*time.Second)
	cfg.Linger = cmp.Or(cfg.Linger, 30*time.Second)
	cfg.Listen.Backlog = cmp.Or(cfg.Listen.Backlog, 128)
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	switch {
	case cfg.Window < MinWindow || cfg.Window > MaxWindow:
		return fmt.Errorf("%w: Window is %d, but must be %d to %d", verbs.ErrInvalid, cfg.Window, MinWindow, MaxWindow)
	case cfg.HandshakeTimeout < 0 || cfg.Linger < 0 || cfg.Listen.Backlog < 0:
		return fmt.Errorf("%w: HandshakeTimeout is %v, Linger %v and Backlog %d, but none may be negative",
			verbs.ErrInvalid, cfg.HandshakeTimeout, cfg.Linger, cfg.Listen.Backlog)
	}
	return nil
}
