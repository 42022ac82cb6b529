package backend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"

	"github.com/goiwarp/iwarp/mpa"
)

// A strangerNotice is the emulator's log when none was asked for. It tells of the
// first client that does not speak iWARP, which a server would drop in silence.
type strangerNotice struct {
	w    io.Writer
	once sync.Once
}

func (n *strangerNotice) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn
}
func (n *strangerNotice) WithAttrs([]slog.Attr) slog.Handler { return n }
func (n *strangerNotice) WithGroup(string) slog.Handler      { return n }

func (n *strangerNotice) Handle(_ context.Context, r slog.Record) error {
	attrs := map[string]any{}
	for a := range r.Attrs {
		attrs[a.Key] = a.Value.Any()
	}
	if err, _ := attrs["err"].(error); attrs["listener"] != nil && errors.Is(err, mpa.ErrFrame) {
		n.once.Do(func() {
			fmt.Fprintf(n.w, "iwarp: dropped a client at %v that does not speak iWARP; if it is perftest, give it -R (%v)\n", attrs["remote"], err)
		})
	}
	return nil
}
