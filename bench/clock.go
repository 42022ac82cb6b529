package bench

import (
	"math"
	"runtime/metrics"
	"time"
)

// clockResolution is the smallest step that now is seen to make. On a fine clock
// that is the cost of reading it.
func clockResolution() time.Duration {
	least := time.Duration(math.MaxInt64)
	last := now()
	// The bound on readings is for a clock that stands still, as in synctest.
	for steps, readings := 0, 0; steps < 100 && readings < 1<<20; readings++ {
		if t := now(); t != last {
			least, last = min(least, t-last), t
			steps++
		}
	}
	if least == math.MaxInt64 {
		return 0
	}
	return least
}

// A meter measures what the process spends over a stretch of a run. Starting and
// stopping it takes microseconds, so do both outside the timed loop.
type meter struct {
	began, cpu time.Duration
	gcs        int64
}

func startMeter() meter { return meter{gcs: gcCount(), cpu: cpuTime(), began: now()} }

// stop sets r.CPUPercent and r.GCCount.
func (m meter) stop(r *Result) {
	if wall := now() - m.began; wall > 0 {
		r.CPUPercent = math.Round(1000*float64(cpuTime()-m.cpu)/float64(wall)) / 10
	}
	r.GCCount = gcCount() - m.gcs
}

// gcCount avoids runtime.ReadMemStats, which stops the world.
func gcCount() int64 {
	sample := []metrics.Sample{{Name: "/gc/cycles/total:gc-cycles"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

// setRates fills in the time and the rates, which stay zero if no time passed.
func (r *Result) setRates(messages, bytes int64, elapsed time.Duration) {
	r.Seconds = elapsed.Seconds()
	if elapsed > 0 {
		r.MessagesPerSecond = float64(messages) / r.Seconds
		r.BytesPerSecond = float64(bytes) / r.Seconds
	}
}
