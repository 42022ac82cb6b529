package chart

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"strconv"
	"strings"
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
	page := struct {
		Title  string
		Runs   []Run
		Charts []drawn
	}{Title: cmp.Or(opts.Title, "iwarp benchmark report"), Runs: runs}
	for _, kind := range []Kind{Latency, Percentiles, Bandwidth} {
		f, err := layOut(kind, runs, opts)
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
		"size":    func(size int) string { return sizeText(int64(size)) },
		"span":    span,
		"mib":     func(bytes float64) string { return grouped(bytes/(1<<20), 2) },
		"count":   func(n int64) string { return grouped(float64(n), 0) },
		"grouped": grouped,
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
