package emulopt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goiwarp/iwarp/emul"
)

func custom(name, arg, help string, set func(*config, string) error, get func(*config) string) Option {
	return Option{Name: name, Arg: arg, Help: help, Set: set, Get: get}
}

// field makes the option for a field whose zero value is its default.
func field[T comparable](name, arg, help string, at func(*config) *T, parse func(string) (T, error), none T) Option {
	set := func(c *config, text string) error {
		v, err := parse(text)
		if err == nil {
			*at(c) = v
		}
		return err
	}
	return custom(name, arg, help, set, func(c *config) string {
		var zero T
		switch *at(c) {
		case zero:
			return ""
		case none:
			return "none"
		}
		return fmt.Sprint(*at(c))
	})
}

// ParseSwitch reads the value of an option that is on or off.
func ParseSwitch(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "1", "true", "on", "yes":
		return true, nil
	case "0", "false", "off", "no":
		return false, nil
	}
	return false, errors.New("want 1 or 0, true or false, on or off")
}

func toggle(name, help string, at func(*config) *bool) Option {
	return field(name, "", help, at, ParseSwitch, false)
}

// ParseSize reads a number that is not negative, with an optional binary K, M or G.
func ParseSize(text string) (n int64, ok bool) {
	shift := 0
	if i := strings.IndexAny(text, "KMGkmg"); i > 0 && i == len(text)-1 {
		text, shift = text[:i], 10*(1+strings.Index("KMG", strings.ToUpper(text[i:])))
	}
	u, err := strconv.ParseUint(text, 0, 63-shift)
	return int64(u << shift), err == nil
}

// number takes lo to hi. If none is not zero, "none" and 0 stand for it.
func number(name, arg, help string, lo, hi int64, none int, at func(*config) *int) Option {
	return field(name, arg, help, at, func(text string) (int, error) {
		if none != 0 && (text == "none" || text == "0") {
			return none, nil
		}
		n, ok := ParseSize(text)
		if !ok || n < lo || n > hi {
			return 0, fmt.Errorf("want a number from %d to %d", lo, hi)
		}
		return int(n), nil
	}, none)
}

// duration takes up to a day. Zero keeps the default, unless none is not zero:
// then "none" and zero stand for that.
func duration(name, help string, none time.Duration, at func(*config) *time.Duration) Option {
	return field(name, "DURATION", help, at, func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(text)
		if none != 0 && (text == "none" || err == nil && d == 0) {
			return none, nil
		}
		if err != nil || d < 0 || d > 24*time.Hour {
			return 0, errors.New("want a duration from 0s to 24h, such as 500ms")
		}
		return d, nil
	}, none)
}

func setCRC(c *config, text string) error {
	on, err := ParseSwitch(text)
	switch {
	case text == "auto":
		c.CRC = emul.CRCAuto
	case err != nil:
		return errors.New("want auto, on or off")
	case on:
		c.CRC = emul.CRCOn
	default:
		c.CRC = emul.CRCOff
	}
	return nil
}

func getCRC(c *config) string {
	return map[emul.CRCMode]string{emul.CRCOn: "on", emul.CRCOff: "off"}[c.CRC]
}

// rtrNames are in the order of emul.RTR's bits.
var rtrNames = []string{"send", "write", "read", "none"}

func setRTR(c *config, text string) error {
	var set emul.RTR
	for name := range strings.SplitSeq(text, ",") {
		i := slices.Index(rtrNames, name)
		if i < 0 || name == "none" && text != name {
			return errors.New("want none, or some of send, write and read with commas between")
		}
		set |= 1 << i
	}
	c.RTR = set
	return nil
}

func getRTR(c *config) string {
	var names []string
	for i, name := range rtrNames {
		if c.RTR&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ",")
}

func setDevices(c *config, text string) error {
	var devices []emul.DeviceConfig
	for item := range strings.SplitSeq(text, ",") {
		name, prefix, limited := strings.Cut(item, "=")
		d := emul.DeviceConfig{Name: name}
		var err error
		if limited {
			d.Prefix, err = netip.ParsePrefix(prefix)
		}
		if name == "" || err != nil {
			return fmt.Errorf("want NAME or NAME=PREFIX, such as emul1=127.0.0.2/32, not %q", item)
		}
		if slices.ContainsFunc(devices, func(other emul.DeviceConfig) bool { return other.Name == name }) {
			return fmt.Errorf("two devices are named %q", name)
		}
		devices = append(devices, d)
	}
	c.Devices = devices
	return nil
}

func getDevices(c *config) string {
	var items []string
	for _, d := range c.Devices {
		if d.Prefix.IsValid() {
			d.Name += "=" + d.Prefix.String()
		}
		items = append(items, d.Name)
	}
	return strings.Join(items, ",")
}

var levels = []slog.Level{slog.LevelDebug, slog.LevelInfo, slog.LevelWarn}

// Logger makes a logger for a value of the "log" option.
func Logger(w io.Writer, text string) (*slog.Logger, error) {
	for _, level := range levels {
		if strings.EqualFold(text, level.String()) {
			return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level})), nil
		}
	}
	return nil, errors.New("want warn, info or debug")
}

func setLog(c *config, text string) (err error) {
	c.Logger, err = Logger(os.Stderr, text)
	return err
}

func getLog(c *config) string {
	if c.Logger == nil {
		return ""
	}
	for _, level := range levels {
		if c.Logger.Enabled(context.Background(), level) {
			return strings.ToLower(level.String())
		}
	}
	return "none"
}
