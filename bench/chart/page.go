package chart

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"strconv"
	"strings"

	"github.com/goiwarp/iwarp/bench"
)

//go:embed page.html
var pageSource string

// WriteHTML writes a page with every chart that the runs have figures for, the
// table of results, and how and where each run was made.
func WriteHTML(w io.Writer, runs []Run, opts Options) error {
	type drawn struct {
		Title string
		SVG   template.HTML
	}
	entries, err := gather(runs)
	if err != nil {
		return err
	}
	page := struct {
		Title   string
		Entries []entry
		// These say which columns of the list of runs have anything in them.
		Differs, Shared, Host, Made bool
		Charts                      []drawn
		Table                       table
	}{Title: cmp.Or(opts.Title, "iwarp benchmark report"), Entries: entries, Table: newTable(entries)}
	for _, e := range entries {
		r := e.First()
		page.Differs, page.Shared = page.Differs || e.Differs != nil, page.Shared || e.Shared != nil
		page.Host, page.Made = page.Host || r.Host != bench.Host{}, page.Made || !r.Time.IsZero() || r.Version != ""
	}
	for _, kind := range []Kind{Latency, Percentiles, Bandwidth} {
		f, err := layOut(kind, entries, opts)
		if err != nil {
			return err
		}
		if len(f.series) == 0 {
			continue
		}
		svg, err := f.svg()
		if err != nil {
			return err
		}
		// The canvas has escaped all text. HTML has no use for the XML prologue.
		page.Charts = append(page.Charts, drawn{f.title, template.HTML(svg[strings.Index(svg, "<svg"):])})
	}
	layout, err := template.New("page").Funcs(template.FuncMap{
		"colour": func(run int) string {
			c := palette[run%len(palette)]
			return fmt.Sprintf("#%02x%02x%02x", c.R, c.G, c.B)
		},
	}).Parse(pageSource)
	if err != nil {
		return err
	}
	return layout.Execute(w, page)
}

// grouped writes a number with commas between its thousands.
func grouped(v float64, decimals int) string {
	text := strconv.FormatFloat(v, 'f', decimals, 64)
	whole, _, _ := strings.Cut(text, ".")
	for i := len(whole) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
