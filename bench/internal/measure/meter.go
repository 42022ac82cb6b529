package measure

import (
	"math"
	"runtime/metrics"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/clock"
	"github.com/goiwarp/iwarp/bench/internal/machine"
)

// A Meter measures what the process spends over a stretch of a run. Starting and
// stopping it takes microseconds, so do both outside the timed loop.
type Meter struct {
	began, cpu time.Duration
	gcs        int64
}

// StartMeter begins a stretch.
func StartMeter() Meter { return Meter{gcs: gcCount(), cpu: machine.CPUTime(), began: clock.Now()} }

// Stop sets r.CPUPercent and r.GCCount.
func (m Meter) Stop(r *Result) {
	if wall := clock.Now() - m.began; wall > 0 {
		r.CPUPercent = math.Round(1000*float64(machine.CPUTime()-m.cpu)/float64(wall)) / 10
	}
	r.GCCount = gcCount() - m.gcs
}

// gcCount avoids runtime.ReadMemStats, which stops the world.
func gcCount() int64 {
	sample := []metrics.Sample{{Name: "/gc/cycles/total:gc-cycles"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
