package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/goiwarp/iwarp/internal/emulopt"
)

// intValue is a flag for a whole number within a range. It reads numbers as C's
// strtol does with base 0, because the programs that we stand in for do.
type intValue struct {
	p      *int
	lo, hi int
	size   bool // K, M and G multiply by powers of 1024
}

// intFlag adds a flag whose default is the present value of *p.
func intFlag(fs *pflag.FlagSet, p *int, name, short string, lo, hi int, usage string) {
	fs.VarP(&intValue{p: p, lo: lo, hi: hi}, name, short, usage)
}

// sizeFlag is intFlag for a number of bytes, such as 64K.
func sizeFlag(fs *pflag.FlagSet, p *int, name, short string, lo, hi int, usage string) {
	fs.VarP(&intValue{p: p, lo: lo, hi: hi, size: true}, name, short, usage)
}

func (v *intValue) String() string { return strconv.Itoa(*v.p) }

func (v *intValue) Type() string {
	if v.size {
		return "bytes"
	}
	return "int"
}

func (v *intValue) Set(text string) error {
	text = strings.TrimPrefix(strings.TrimSpace(text), "+")
	n, ok := emulopt.ParseSize(text)
	if !ok || !v.size && strings.ContainsAny(text, "KMGkmg") || n < int64(v.lo) || n > int64(v.hi) {
		return fmt.Errorf("it must be a whole number from %d to %d", v.lo, v.hi)
	}
	*v.p = int(n)
	return nil
}

// secondsValue is a flag for a time in seconds, such as 10 or 0.5.
type secondsValue time.Duration

func (v *secondsValue) String() string {
	return strconv.FormatFloat(time.Duration(*v).Seconds(), 'g', -1, 64)
}

func (*secondsValue) Type() string { return "seconds" }

func (v *secondsValue) Set(text string) error {
	const longest = 1_000_000_000
	text = strings.TrimSpace(text)
	seconds, err := strconv.ParseFloat(text, 64)
	if whole, notWhole := strconv.ParseInt(text, 0, 64); notWhole == nil {
		seconds, err = float64(whole), nil
	}
	if err != nil || math.IsNaN(seconds) || seconds < 0 || seconds > longest {
		return fmt.Errorf("it must be a number of seconds from 0 to %d", longest)
	}
	// Rounding up keeps a tiny time from becoming 0, which means no limit.
	*v = secondsValue(math.Ceil(seconds * float64(time.Second)))
	return nil
}
