package measure

import (
	"math"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// longestSample is where the histogram ends. Longer samples share its last bucket.
const longestSample = time.Hour

// A Recorder gathers round trips in constant memory, with no allocation per
// sample. It is for one goroutine.
type Recorder struct {
	kind     LatencyKind
	buckets  *hdrhistogram.Histogram
	count    int64
	min, max time.Duration
	// The sums are of distances from the first sample, which keeps the variance
	// from drowning in rounding when samples are long and alike.
	first, sum time.Duration
	squares    float64
}

// NewRecorder makes a Recorder that reports each round trip whole or halved.
func NewRecorder(kind LatencyKind) *Recorder {
	return &Recorder{kind: kind, buckets: hdrhistogram.New(1, int64(longestSample), 3)}
}

// Record takes a whole round trip, whatever the recorder's kind.
func (r *Recorder) Record(roundTrip time.Duration) {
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

// Count is the number of samples.
func (r *Recorder) Count() int64 { return r.count }

// Reset forgets the samples. It clears 270 KB, so keep it out of a timed span.
func (r *Recorder) Reset() {
	r.buckets.Reset()
	*r = Recorder{kind: r.kind, buckets: r.buckets}
}

// Microseconds converts a round trip in nanoseconds to the figure reported.
func (r *Recorder) Microseconds(ns float64) float64 {
	if r.kind == HalfRoundTrip {
		return ns / 2000
	}
	return ns / 1000
}

// Fill sets res.Latency, LatencyKind and Histogram, if there was a sample.
func (r *Recorder) Fill(res *Result) {
	if r.count == 0 {
		return
	}
	var buckets []Bucket
	for _, bar := range r.buckets.Distribution() {
		if bar.Count > 0 {
			buckets = append(buckets, Bucket{r.Microseconds(float64(bar.To)), bar.Count})
		}
	}
	longest := r.Microseconds(float64(r.max))
	buckets[len(buckets)-1].Microseconds = longest

	n := float64(r.count)
	shift := float64(r.sum) / n
	res.LatencyKind, res.Histogram = r.kind, buckets
	res.Latency = &Latency{
		Mean:   r.Microseconds(float64(r.first) + shift),
		Min:    r.Microseconds(float64(r.min)),
		P50:    Percentile(buckets, 50),
		P99:    Percentile(buckets, 99),
		P999:   Percentile(buckets, 99.9),
		Max:    longest,
		Stddev: r.Microseconds(math.Sqrt(max(r.squares/n-shift*shift, 0))),
	}
}

// anyBucket is a Bucket of this package or of package bench.
type anyBucket interface {
	~struct {
		Microseconds float64 `json:"us"`
		Count        int64   `json:"count"`
	}
}

// Percentile returns the latency in microseconds that p percent of the samples
// do not exceed, by nearest rank in the histogram. With no histogram it is NaN.
func Percentile[B anyBucket](histogram []B, p float64) float64 {
	var total int64
	for _, b := range histogram {
		total += Bucket(b).Count
	}
	// The allowance keeps 99.9% of 1000 from rounding up to rank 1000.
	rank := min(int64(math.Ceil(p/100*float64(total)*(1-1e-14))), total)
	for _, b := range histogram {
		if rank -= Bucket(b).Count; rank <= 0 {
			return Bucket(b).Microseconds
		}
	}
	return math.NaN()
}
