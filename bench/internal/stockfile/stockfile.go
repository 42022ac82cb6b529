// Package stockfile parses what perftest writes: its JSON, in every version, and
// its terminal output. Both give a [Run], under the names that the JSON uses.
package stockfile

import (
	"fmt"
	"math"
	"strconv"
)

// A Run is the output of one perftest process.
type Run struct {
	// Info is the banner, or test_info. Its keys have underscores for spaces.
	Info map[string]string
	Rows []Row
	// Failure is the first line that said that the run failed.
	Failure string
}

// A Row maps keys such as MsgSize and t_avg to their figures. BW_peak and
// BW_average are in bytes a second, whatever unit the file had.
type Row map[string]float64

// perftest's units of bandwidth, in bytes a second. Its MB is binary too.
const (
	mebibyte = 1 << 20
	gigabit  = 1e9 / 8
)

// set takes a figure as text. On a host whose clock it cannot calibrate, perftest
// prints inf or nan.
func (r Row) set(key, text string) error {
	const most = 1e12
	v, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil || math.IsNaN(v) || v < 0 || v > most && key != "n_iterations" || v > most*1e6:
		return fmt.Errorf("%s is %+.24q, which is not a figure that was measured", key, text)
	case key == "MsgSize" && (v != math.Trunc(v) || v > math.MaxInt32), key == "n_iterations" && v != math.Trunc(v):
		return fmt.Errorf("%s is %+.24q, which is not a whole number in range", key, text)
	}
	r[key] = v
	return nil
}

func (r Row) has(key string) bool {
	_, ok := r[key]
	return ok
}

// Bandwidth reports whether the row is of a bandwidth test.
func (r Row) Bandwidth() bool { return r.has("BW_average") }

func (r Row) scale(unit float64) {
	r["BW_peak"] *= unit
	r["BW_average"] *= unit
}

func (r Row) check() error {
	for _, key := range []string{"MsgSize", "n_iterations"} {
		if !r.has(key) {
			return fmt.Errorf("%s is missing", key)
		}
	}
	if !r.Bandwidth() && !r.has("t_avg") && !r.has("t_typical") {
		return fmt.Errorf("size %.0f has neither a bandwidth nor a latency", r["MsgSize"])
	}
	return nil
}
