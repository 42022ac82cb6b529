package bench

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// WriteJSON writes the report as one JSON object, on one line.
func (r *Report) WriteJSON(w io.Writer) error {
	return json.NewEncoder(w).Encode(r)
}

// Settings returns Config as "name=value" words, in order of name.
func (r *Report) Settings() []string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(r.Config)) {
		words = append(words, name+"="+settingText(r.Config[name]))
	}
	return words
}

// settingText gives the same text for a value before and after a trip through JSON.
func settingText(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	if text, err := json.Marshal(value); err == nil {
		return string(text)
	}
	return fmt.Sprint(value)
}

// status is "ok" only for a confirmed result of a whole run that lost nothing.
func (r *Report) status(res *Result) string {
	var marks []string
	switch {
	case r.Error != "":
		marks = append(marks, "failed: "+r.Error)
	case r.Interrupted:
		marks = append(marks, "interrupted")
	}
	if res.Unconfirmed {
		marks = append(marks, "unconfirmed")
	}
	if res.Lost > 0 {
		marks = append(marks, fmt.Sprint(res.Lost, " lost"))
	}
	return cmp.Or(strings.Join(marks, "; "), "ok")
}

// WriteCSV writes one header, and a row for each result of the reports. Every row
// names the backend, settings and host.
func WriteCSV(w io.Writer, reports ...*Report) error {
	out := csv.NewWriter(w)
	err := out.Write(strings.Fields(`test backend size_bytes iterations seconds messages_per_second bytes_per_second
		peak_bytes_per_second latency_kind mean_us min_us p50_us p99_us p999_us max_us stddev_us cpu_percent gc_count
		status role device settings host os arch cpu clock_resolution_ns version time`))
	if err != nil {
		return err
	}
	for _, r := range reports {
		when := ""
		if !r.Time.IsZero() {
			when = r.Time.Format(time.RFC3339)
		}
		for _, res := range r.Results {
			peak, latency := "", make([]string, 7)
			if res.PeakBytesPerSecond > 0 {
				peak = decimal(res.PeakBytesPerSecond)
			}
			if l := res.Latency; l != nil {
				for i, us := range []float64{l.Mean, l.Min, l.P50, l.P99, l.P999, l.Max, l.Stddev} {
					if us > 0 || !l.Partial {
						latency[i] = decimal(us)
					}
				}
			}
			rates := []string{decimal(res.Seconds), decimal(res.MessagesPerSecond), decimal(res.BytesPerSecond)}
			use := []string{decimal(res.CPUPercent), strconv.FormatInt(res.GCCount, 10)}
			step := strconv.FormatInt(r.Host.ClockResolution, 10)
			if r.Host == (Host{}) { // what perftest does not report stays empty, and does not read as zero
				if rates[0], use, step = "", []string{"", ""}, ""; math.IsNaN(res.Figure("rate")) {
					clear(rates)
				}
			}
			err := out.Write(slices.Concat(
				textCells(r.Test, r.Backend),
				[]string{strconv.Itoa(res.Size), strconv.FormatInt(res.Iterations, 10)},
				rates, []string{peak},
				textCells(string(res.LatencyKind)),
				latency,
				use,
				textCells(r.status(&res), r.Role, r.Device, strings.Join(r.Settings(), " "),
					r.Host.Name, r.Host.OS, r.Host.Arch, r.Host.CPU),
				[]string{step},
				textCells(r.Version, when),
			))
			if err != nil {
				return err
			}
		}
	}
	out.Flush()
	return out.Error()
}

// textCells puts an apostrophe before what a spreadsheet would run as a formula.
func textCells(cells ...string) []string {
	for i, cell := range cells {
		if text := strings.TrimSpace(cell); text != "" && strings.ContainsRune("=+-@", rune(text[0])) {
			cells[i] = "'" + cell
		}
	}
	return cells
}

// decimal has at most six decimals, and no exponent.
func decimal(v float64) string {
	return strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(v, 'f', 6, 64), "0"), ".")
}

// WriteBenchfmt writes the report in Go's benchmark format, for benchstat. The
// backend, settings, host and status are configuration lines, so benchstat keeps
// runs that differ in them apart.
func (r *Report) WriteBenchfmt(w io.Writer) error {
	var out strings.Builder
	config := func(key, value string) {
		// An empty value is written too: it ends an earlier report's in the same file.
		fmt.Fprintln(&out, strings.TrimSpace(key+": "+strings.Join(strings.Fields(value), " ")))
	}
	config("goos", r.Host.OS)
	config("goarch", r.Host.Arch)
	config("cpu", r.Host.CPU)
	config("host", r.Host.Name)
	config("backend", r.Backend)
	config("device", r.Device)
	config("role", r.Role)
	config("settings", strings.Join(r.Settings(), " "))
	status := r.status(&Result{Unconfirmed: len(r.Results) > 0 && r.Results[0].Unconfirmed})
	config("status", status)

	name := []rune(strings.Join(strings.Fields(r.Test), "_"))
	if len(name) > 0 {
		name[0] = unicode.ToUpper(name[0])
	}
	for _, res := range r.Results {
		if next := r.status(&res); next != status {
			status = next
			config("status", status)
		}
		fmt.Fprintf(&out, "Benchmark%s/size=%d\t%d", string(name), res.Size, res.Iterations)
		figure := func(v float64, unit string) { fmt.Fprintf(&out, "\t%s %s", decimal(v), unit) }
		if l := res.Latency; l != nil {
			figure(l.Mean*1e3, "ns/op")
			figure(l.P50*1e3, "p50-ns")
			figure(l.P99*1e3, "p99-ns")
			figure(l.P999*1e3, "p999-ns")
			figure(l.Max*1e3, "max-ns")
		}
		figure(res.BytesPerSecond/1e6, "MB/s")
		figure(res.MessagesPerSecond, "msgs/s")
		out.WriteByte('\n')
	}
	_, err := io.WriteString(w, out.String())
	return err
}
