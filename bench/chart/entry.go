package chart

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/internal/capacity"
)

// An entry is one line of a chart, and one row in the list of runs.
type entry struct {
	Name string
	bench.Sweep
	// Differs has the settings that tell it from other entries, and Shared the rest,
	// as "name=value" words.
	Differs, Shared []string
}

// gather makes sweeps of the runs that share a name.
func gather(runs []Run) (entries []entry, err error) {
	if len(runs) == 0 {
		return nil, errors.New("there are no runs to draw")
	}
	if err := capacity.CheckMemory("drawing the runs", drawingMemory(runs)); err != nil {
		return nil, err
	}
	var names []string
	reports := map[string][]*bench.Report{}
	for _, run := range runs {
		if reports[run.Name] == nil {
			names = append(names, run.Name)
		}
		reports[run.Name] = append(reports[run.Name], run.Report)
	}
	for _, name := range names {
		for _, sweep := range bench.Sweeps(reports[name]...) {
			entries = append(entries, entry{Name: name, Sweep: sweep})
		}
	}
	splitSettings(entries)
	return entries, nil
}

// drawingMemory is a generous estimate of what one chart takes.
func drawingMemory(runs []Run) (bytes int64) {
	const perRun, perResult = 128 << 10, 8 << 10
	for _, run := range runs {
		bytes += perRun + perResult*int64(len(run.Report.Results))
	}
	return bytes
}

// splitSettings fills in Differs and Shared. Entries differ in a setting if they share
// a chart and have other values of it. That one lacks it counts only within a test and
// a tool, since each records its own settings.
func splitSettings(entries []entry) {
	type scope struct{ group, setting string }
	scopeOf := func(e entry, name string) scope {
		if name == "device" { // another backend's is no news
			return scope{e.First().Backend, name}
		}
		return scope{fmt.Sprint(len(e.timed()) > 0), name}
	}
	kindOf := func(e entry) string { return fmt.Sprint(e.First().Test, e.First().Backend == bench.Perftest) }
	first, varies := map[scope]string{}, map[scope]bool{}
	members, holders := map[string]int{}, map[string]map[string]int{}
	all := make([]map[string]string, len(entries))
	for i, e := range entries {
		all[i] = e.Settings()
		kind := kindOf(e)
		if members[kind]++; holders[kind] == nil {
			holders[kind] = map[string]int{}
		}
		for name := range all[i] {
			holders[kind][name]++
		}
		maps.Copy(all[i], e.circumstances())
		for name, value := range all[i] {
			at := scopeOf(e, name)
			first[at] = cmp.Or(first[at], value)
			varies[at] = varies[at] || first[at] != value
		}
	}
	for i := range entries {
		e := &entries[i]
		kind, shownElsewhere := kindOf(*e), e.circumstances()
		var partly []string
		for name := range holders[kind] {
			all[i][name] = cmp.Or(all[i][name], "unset")
		}
		for _, name := range slices.SortedFunc(maps.Keys(all[i]), byInterest) {
			word, held := name+"="+all[i][name], holders[kind][name]
			switch {
			case varies[scopeOf(*e, name)] && all[i][name] != "unset":
				e.Differs = append(e.Differs, word)
			case held > 0 && held < members[kind]:
				partly = append(partly, word)
			case shownElsewhere[name] == "":
				e.Shared = append(e.Shared, word)
			}
		}
		e.Differs = append(e.Differs, partly...)
	}
}

// circumstances are not settings, but can be all that tells two runs apart.
func (e entry) circumstances() map[string]string {
	r := e.First()
	found := map[string]string{"device": r.Device, "host": r.Host.Name, "role": r.Role, "version": r.Version}
	maps.DeleteFunc(found, func(_, value string) bool { return value == "" })
	return found
}

// byInterest puts last the settings that tend to follow from others, since a legend
// has room for only a few.
func byInterest(a, b string) int {
	last := []string{"cq_mod", "iterations", "warmup", "margin_seconds", "device", "host", "role", "version"}
	return cmp.Or(cmp.Compare(slices.Index(last, a), slices.Index(last, b)), cmp.Compare(a, b))
}

// First is the run that speaks for the others.
func (e entry) First() *bench.Report { return e.Runs[0] }

// Lead is what differs, as one text.
func (e entry) Lead() string { return strings.Join(e.Differs, " ") }

// What always names the backend, so that an emulator's line cannot pass for an adapter's.
func (e entry) What() string {
	r := e.First()
	if r.Backend == bench.Perftest {
		return "perftest's " + shorten(r.Test, 16)
	}
	return shorten(r.Test, 16) + " on " + shorten(r.Backend, 8)
}

// Span says what its latencies cover, if it has any.
func (e entry) Span() string {
	if points := e.timed(); len(points) > 0 {
		return span(points[0].Results[0].LatencyKind)
	}
	return ""
}

// Unconfirmed reports whether any result is.
func (e entry) Unconfirmed() bool { return slices.ContainsFunc(e.Points, bench.Point.Unconfirmed) }

// timed returns the points that have a latency.
func (e entry) timed() []bench.Point {
	return slices.DeleteFunc(slices.Clone(e.Points), func(p bench.Point) bool {
		return slices.ContainsFunc(p.Results, func(r *bench.Result) bool { return r.Latency == nil })
	})
}

// label is the entry's line in a legend. What differs gets the room that the rest leaves.
func (e entry) label(details ...string) string {
	const room, leastLead = 108, 20
	text := shorten(e.Name, 36) + ": " + e.What()
	if e.First().Err() != nil {
		details = append(details, "incomplete")
	}
	if e.Unconfirmed() {
		details = append(details, "unconfirmed")
	}
	for _, detail := range details {
		if detail != "" {
			text += ", " + detail
		}
	}
	if e.Differs != nil {
		text = shorten(e.Lead(), max(room-len(text), leastLead)) + " · " + text
	}
	return text
}
