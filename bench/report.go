package bench

import (
	"math"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/measure"
	"github.com/goiwarp/iwarp/internal/version"
)

// Schema is the version of the JSON format. Fields may be added within a
// version, but none changes its meaning.
const Schema = 1

// A Report is the record of one run.
type Report struct {
	Schema int    `json:"schema"`
	Test   string `json:"test"`
	// Backend is "emul", "ibv", "tcp" for the tests on plain TCP, or [Perftest].
	Backend string `json:"backend"`
	// Device is the name of the RDMA device that ran.
	Device string `json:"device,omitempty"`
	// Role is "client", "server" or "loopback".
	Role string `json:"role,omitempty"`
	// Version is that of this module.
	Version string    `json:"version,omitempty"`
	Time    time.Time `json:"time,omitzero"`
	// Config holds the settings that affect the figures, as strings, numbers and
	// booleans. Runs are compared by them, so it has no
	// addresses, ports or file names.
	Config  map[string]any `json:"config"`
	Host    Host           `json:"host"`
	Results []Result       `json:"results"`
	// Interrupted is set if the run was stopped before its planned end.
	Interrupted bool `json:"interrupted,omitempty"`
	// Error says why the run failed. Results then has what was measured before.
	Error string `json:"error,omitempty"`
}

// NewReport starts the report of a run on this host, now.
func NewReport(test, backend string) *Report {
	return &Report{
		Schema:  Schema,
		Test:    test,
		Backend: backend,
		Version: version.String(),
		Time:    time.Now().UTC().Truncate(time.Second),
		Config:  map[string]any{},
		Host:    thisHost(),
		Results: []Result{},
	}
}

// A Result holds the figures for one message size.
type Result struct {
	Size       int   `json:"size"`
	Iterations int64 `json:"iterations"`
	// Seconds is the time over which the rates were measured.
	Seconds           float64 `json:"seconds"`
	MessagesPerSecond float64 `json:"messages_per_second"`
	BytesPerSecond    float64 `json:"bytes_per_second"`
	// PeakBytesPerSecond is zero where no peak was measured.
	PeakBytesPerSecond float64 `json:"peak_bytes_per_second,omitempty"`
	// Unconfirmed is set if the rates rest on local completions, which can come
	// before the data has reached the peer. A perftest peer can make that necessary,
	// and so do Writes on UC.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// Lost counts the messages of a UC or UD bandwidth test that were sent and did not
	// arrive. No other figure includes them.
	Lost int64 `json:"lost,omitempty"`
	// Inbound is the part of the rates that the peer sent, if traffic ran both ways.
	Inbound *Rates `json:"inbound,omitempty"`

	// Latency is nil, and LatencyKind and Histogram are empty, if there was no
	// sample, as in a bandwidth test.
	Latency     *Latency    `json:"latency_us,omitempty"`
	LatencyKind LatencyKind `json:"latency_kind,omitempty"`
	// Histogram has every bucket that holds a sample, in rising order.
	Histogram []Bucket `json:"histogram,omitempty"`
	// Samples has every latency in the order measured, if the test was asked for it.
	Samples []float64 `json:"samples_us,omitempty"`

	// CPUPercent is the user and system time of the whole process; 100 is one core.
	CPUPercent float64 `json:"cpu_percent"`
	// GCCount is how many garbage collections ended during the measurement.
	GCCount int64 `json:"gc_count"`
}

// Rates are the figures of one direction.
type Rates struct {
	MessagesPerSecond  float64 `json:"messages_per_second"`
	BytesPerSecond     float64 `json:"bytes_per_second"`
	PeakBytesPerSecond float64 `json:"peak_bytes_per_second,omitempty"`
}

// newResult gives an engine's figures their public type.
func newResult(m measure.Result) Result {
	res := Result{
		Size: m.Size, Iterations: m.Iterations, Seconds: m.Seconds,
		MessagesPerSecond: m.MessagesPerSecond, BytesPerSecond: m.BytesPerSecond, PeakBytesPerSecond: m.PeakBytesPerSecond,
		Unconfirmed: m.Unconfirmed, Lost: m.Lost, Inbound: (*Rates)(m.Inbound), LatencyKind: LatencyKind(m.LatencyKind),
		Samples: m.Samples, CPUPercent: m.CPUPercent, GCCount: m.GCCount,
	}
	if l := m.Latency; l != nil {
		res.Latency = &Latency{Mean: l.Mean, Min: l.Min, P50: l.P50, P99: l.P99, P999: l.P999, Max: l.Max, Stddev: l.Stddev}
	}
	for _, b := range m.Histogram {
		res.Histogram = append(res.Histogram, Bucket(b))
	}
	return res
}

// Percentile returns the latency in microseconds that p percent of the samples
// do not exceed, by nearest rank in the histogram. With no histogram it is NaN.
func (r *Result) Percentile(p float64) float64 { return measure.Percentile(r.Histogram, p) }

// Figure returns a figure by the name that a [Limit] gives it: a latency in
// microseconds, "rate" in messages a second or "bandwidth" in MiB/s. It is NaN if the
// result lacks it.
func (r *Result) Figure(name string) float64 {
	m, err := findMetric(name)
	if err != nil {
		return math.NaN()
	}
	return m.value(r)
}

// Latency summarises samples, in microseconds. A percentile is at most 0.1%
// above the sample of that rank, and the other figures are exact.
type Latency struct {
	Mean   float64 `json:"mean"`
	Min    float64 `json:"min"`
	P50    float64 `json:"p50"`
	P99    float64 `json:"p99"`
	P999   float64 `json:"p999"`
	Max    float64 `json:"max"`
	Stddev float64 `json:"stddev"`
	// Partial is set if a file gave only some figures, as perftest's does with -D.
	// The others are zero.
	Partial bool `json:"partial,omitempty"`
}

// LatencyKind says what span a latency figure covers.
type LatencyKind string

// The spans.
const (
	HalfRoundTrip LatencyKind = "half_round_trip"
	RoundTrip     LatencyKind = "round_trip"
)

// A Bucket counts the samples above the previous bucket and up to Microseconds.
type Bucket struct {
	Microseconds float64 `json:"us"`
	Count        int64   `json:"count"`
}
