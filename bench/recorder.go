package bench

import (
	"math"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// longestSample is where the histogram ends. Longer samples share its last bucket.
const longestSample = time.Hour

// A recorder gathers round trips in constant memory, with no allocation per
// sample. It is for one goroutine.
type recorder struct {
	kind     LatencyKind
	buckets  *hdrhistogram.Histogram
	count    int64
	min, max time.Duration
	// The sums are of distances from the first sample, which keeps the variance
	// from drowning in rounding when samples are long and alike.
	first, sum time.Duration
	squares    float64
}

// newRecorder makes a recorder that reports each round trip whole or halved.
func newRecorder(kind LatencyKind) *recorder {
	return &recorder{kind: kind, buckets: hdrhistogram.New(1, int64(longestSample), 3)}
}

// record takes a whole round trip, whatever the recorder's kind.
func (r *recorder) record(roundTrip time.Duration) {
	d := max(roundTrip, 0)
	if r.count == 0 {
		r.first, r.min = d, d
	}
	r.count++
	r.min, r.max = min(r.min, d), max(r.max, d)
	r.sum += d - r.first
	r.squares += float64(d-r.first) * float64(d-r.first)
	_ = r.buckets.RecordValue(int64(min(d, longestSample))) // fails only out of range
}

// reset forgets the samples. It clears 270 KB, so keep it out of a timed span.
func (r *recorder) reset() {
	r.buckets.Reset()
	*r = recorder{kind: r.kind, buckets: r.buckets}
}

// microseconds converts a round trip in nanoseconds to the figure reported.
func (r *recorder) microseconds(ns float64) float64 {
	if r.kind == HalfRoundTrip {
		return ns / 2000
	}
	return ns / 1000
}

// fill sets res.Latency, LatencyKind and Histogram, if there was a sample.
func (r *recorder) fill(res *Result) {
	if r.count == 0 {
		return
	}
	var buckets []Bucket
	for _, bar := range r.buckets.Distribution() {
		if bar.Count > 0 {
			buckets = append(buckets, Bucket{r.microseconds(float64(bar.To)), bar.Count})
		}
	}
	longest := r.microseconds(float64(r.max))
	buckets[len(buckets)-1].Microseconds = longest

	n := float64(r.count)
	shift := float64(r.sum) / n
	res.LatencyKind, res.Histogram = r.kind, buckets
	res.Latency = &Latency{
		Mean:   r.microseconds(float64(r.first) + shift),
		Min:    r.microseconds(float64(r.min)),
		P50:    res.Percentile(50),
		P99:    res.Percentile(99),
		P999:   res.Percentile(99.9),
		Max:    longest,
		Stddev: r.microseconds(math.Sqrt(max(r.squares/n-shift*shift, 0))),
	}
}

// Percentile returns the latency in microseconds that p percent of the samples
// do not exceed, by nearest rank in the histogram. With no histogram it is NaN.
func (r *Result) Percentile(p float64) float64 {
	var total int64
	for _, b := range r.Histogram {
		total += b.Count
	}
	// The allowance keeps 99.9% of 1000 from rounding up to rank 1000.
	rank := min(int64(math.Ceil(p/100*float64(total)*(1-1e-14))), total)
	for _, b := range r.Histogram {
		if rank -= b.Count; rank <= 0 {
			return b.Microseconds
		}
	}
	return math.NaN()
}
