package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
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

// parseList reads numbers with commas between them.
func (v intValue) parseList(text string) (list []int, err error) {
	v.p = new(int)
	for item := range strings.SplitSeq(text, ",") {
		if err := v.Set(item); err != nil {
			return nil, err
		}
		list = append(list, *v.p)
	}
	return list, nil
}

// choiceFlag adds a flag that takes one of some words, in any case.
func choiceFlag(fs *pflag.FlagSet, p *string, name, usage string, choices ...string) {
	fs.Func(name, fmt.Sprintf("`%s`: %s", strings.Join(choices, "|"), usage), func(text string) error {
		i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
		if i < 0 {
			return fmt.Errorf("it must be one of %s", strings.Join(choices, ", "))
		}
		*p = choices[i]
		return nil
	})
}

// positiveFlag adds a flag for a number above zero, such as 12.5.
func positiveFlag(fs *pflag.FlagSet, p *float64, name, short, usage string) {
	fs.FuncP(name, short, usage, func(text string) (err error) {
		if *p, err = strconv.ParseFloat(strings.TrimSpace(text), 64); err != nil || !(*p > 0) || math.IsInf(*p, 0) {
			return errors.New("it must be a number above 0, with no unit")
		}
		return nil
	})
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
