// Package measure gathers the figures of a run.
package measure

import "time"

// A Result is what an engine measured at one size. Package bench's Result has the
// same fields, and documents them. Two ends send each other this one as JSON.
type Result struct {
	Size               int         `json:"size"`
	Iterations         int64       `json:"iterations"`
	Seconds            float64     `json:"seconds"`
	MessagesPerSecond  float64     `json:"messages_per_second"`
	BytesPerSecond     float64     `json:"bytes_per_second"`
	PeakBytesPerSecond float64     `json:"peak_bytes_per_second,omitempty"`
	Unconfirmed        bool        `json:"unconfirmed,omitempty"`
	Lost               int64       `json:"lost,omitempty"`
	Inbound            *Rates      `json:"inbound,omitempty"`
	Latency            *Latency    `json:"latency_us,omitempty"`
	LatencyKind        LatencyKind `json:"latency_kind,omitempty"`
	Histogram          []Bucket    `json:"histogram,omitempty"`
	Samples            []float64   `json:"samples_us,omitempty"`
	CPUPercent         float64     `json:"cpu_percent"`
	GCCount            int64       `json:"gc_count"`
}

// Rates are the figures of one direction.
type Rates struct {
	MessagesPerSecond  float64 `json:"messages_per_second"`
	BytesPerSecond     float64 `json:"bytes_per_second"`
	PeakBytesPerSecond float64 `json:"peak_bytes_per_second,omitempty"`
}

// Latency summarises samples, in microseconds.
type Latency struct {
	Mean   float64 `json:"mean"`
	Min    float64 `json:"min"`
	P50    float64 `json:"p50"`
	P99    float64 `json:"p99"`
	P999   float64 `json:"p999"`
	Max    float64 `json:"max"`
	Stddev float64 `json:"stddev"`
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

// SetRates fills in the time and the rates, which stay zero if no time passed.
func (r *Result) SetRates(messages, bytes int64, elapsed time.Duration) {
	r.Seconds = elapsed.Seconds()
	if elapsed > 0 {
		r.MessagesPerSecond = float64(messages) / r.Seconds
		r.BytesPerSecond = float64(bytes) / r.Seconds
	}
}

// AddDirection adds the rates of the traffic that ran the other way.
func (r *Result) AddDirection(other Result) {
	r.Inbound = &Rates{MessagesPerSecond: other.MessagesPerSecond, BytesPerSecond: other.BytesPerSecond}
	r.MessagesPerSecond += other.MessagesPerSecond
	r.BytesPerSecond += other.BytesPerSecond
	if r.PeakBytesPerSecond > 0 {
		r.Inbound.PeakBytesPerSecond = max(other.PeakBytesPerSecond, other.BytesPerSecond)
		r.PeakBytesPerSecond += r.Inbound.PeakBytesPerSecond
	}
	r.Lost += other.Lost
	r.Unconfirmed = r.Unconfirmed || other.Unconfirmed
}
