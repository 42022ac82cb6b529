package chart

import (
	"image/color"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// A figure is a chart before it is drawn.
type figure struct {
	title, x, y string
	xTicks      plot.TickerFunc
	linear      bool // the y axis, which is otherwise logarithmic
	series      []series
}

type series struct {
	run           int    // picks the colour and the mark
	label         string // empty for none in the legend
	points        plotter.XYs
	marks, dashed bool
}

// add leaves out the points that the axis has no place for.
func (f *figure) add(s series) {
	s.points = slices.DeleteFunc(s.points, func(p plotter.XY) bool {
		placed := p.Y < 1e30 && (p.Y > 1e-9 || f.linear && p.Y >= 0)
		return !placed
	})
	if len(s.points) > 0 {
		f.series = append(f.series, s)
	}
}

// Okabe and Ito's colours stay apart for the colour-blind. There is one mark fewer,
// so that a pairing comes round only after 42 runs.
var (
	palette = []color.RGBA{{0, 114, 178, 255}, {213, 94, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255},
		{230, 159, 0, 255}, {86, 180, 233, 255}, {0, 0, 0, 255}}
	// Solid ones only: a run of one size has nothing else to be seen by.
	marks = []draw.GlyphDrawer{draw.CircleGlyph{}, draw.BoxGlyph{}, draw.PyramidGlyph{}}
)

func sans(size font.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

// svg draws the figure, with its legend below, where it hides no line.
func (f *figure) svg() (string, error) {
	const width, height, margin, legendLine = 600, 300, 10, 15
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = shorten(f.title, 80), f.x, f.y
	p.Title.TextStyle.Font, p.Title.Padding = sans(13), 8
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = color.Gray{Y: 225}, color.Gray{Y: 225}
	p.Add(grid)

	legend, legendHeight := plot.NewLegend(), vg.Length(margin)
	legend.Left, legend.Top, legend.TextStyle.Font, legend.Padding = true, true, sans(10), 3
	for _, s := range f.series {
		line, dots, err := plotter.NewLinePoints(s.points)
		if err != nil {
			return "", err
		}
		line.Color, line.Width = palette[s.run%len(palette)], 1.5
		dots.Color, dots.Shape, dots.Radius = line.Color, marks[s.run%len(marks)], 2.8
		if s.dashed {
			line.Width, line.Dashes, dots.Radius = 1, []vg.Length{4, 3}, 1.6
		}
		p.Add(line)
		key := []plot.Thumbnailer{line}
		if s.marks {
			p.Add(dots)
			key = append(key, dots)
		}
		if s.label != "" {
			legend.Add(s.label, key...)
			legendHeight += legendLine
		}
	}
	f.setAxes(p)

	canvas := vgsvg.New(width, height+legendHeight)
	whole := draw.New(canvas)
	whole.SetColor(color.White)
	whole.Fill(whole.Path())
	p.Draw(draw.Crop(whole, margin, -2*margin, legendHeight, -margin))
	legend.Draw(draw.Crop(whole, 5*margin, 0, 0, -height-margin/2))
	var out strings.Builder
	if _, err := canvas.WriteTo(&out); err != nil {
		return "", err
	}
	// Arial and Helvetica have the same widths, for readers without Liberation.
	return strings.ReplaceAll(out.String(), "font-family:Liberation Sans", "font-family:Liberation Sans,Arial,Helvetica,sans-serif"), nil
}

// setAxes follows the series, which have set the ranges.
func (f *figure) setAxes(p *plot.Plot) {
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font, axis.Tick.Label.Font, axis.Label.Padding = sans(11), sans(10), 4
	}
	p.X.Tick.Marker = f.xTicks
	if p.X.Min == p.X.Max {
		p.X.Min, p.X.Max = max(p.X.Min-1, -1), p.X.Max+1
	}
	p.X.Min, p.X.Max = math.Floor(p.X.Min), math.Ceil(p.X.Max)
	if f.linear {
		if p.Y.Min, p.Y.Max = 0, p.Y.Max*1.05; p.Y.Max < 1e-9 {
			p.Y.Max = 1
		}
		p.Y.Tick.Marker = plot.ConstantTicks(linearTicks(p.Y.Max))
		return
	}
	ticks := logTicks(p.Y.Min, p.Y.Max)
	p.Y.Scale, p.Y.Tick.Marker = plot.LogScale{}, plot.ConstantTicks(ticks)
	p.Y.Min, p.Y.Max = ticks[0].Value, ticks[len(ticks)-1].Value
}

// linearTicks returns four to eight round values, from zero up to hi.
func linearTicks(hi float64) (ticks []plot.Tick) {
	step := math.Pow10(int(math.Floor(math.Log10(hi))) - 1)
	for _, factor := range []float64{2, 2.5, 2, 2} {
		if hi/step >= 8 {
			step *= factor
		}
	}
	for i := 0.0; i*step <= hi; i++ {
		ticks = append(ticks, plot.Tick{Value: i * step, Label: strconv.FormatFloat(i*step, 'g', 8, 64)})
	}
	return ticks
}

// logTicks returns round values from just below lo to just above hi.
func logTicks(lo, hi float64) (ticks []plot.Tick) {
	steps := []float64{1, 2, 5}
	if hi/lo > 1e4 {
		steps = steps[:1]
	} else if hi/lo < 10 {
		steps = []float64{1, 1.5, 2, 3, 4, 5, 7}
	}
	for exponent := int(math.Floor(math.Log10(lo))) - 1; ; exponent++ {
		for _, step := range steps {
			v := step * math.Pow10(exponent)
			if v < lo {
				ticks = ticks[:0]
			}
			ticks = append(ticks, plot.Tick{Value: v, Label: strconv.FormatFloat(v, 'g', 8, 64)})
			if v > hi {
				return ticks
			}
		}
	}
}

func sizeTicks(lo, hi float64) (ticks []plot.Tick) {
	every := int(hi-lo)/12 + 1
	for power := int(lo); power <= min(int(hi), 62); power++ {
		tick := plot.Tick{Value: float64(power)}
		if power < 0 {
			tick.Label = "0"
		} else if power%every == 0 {
			tick.Label = sizeText(1 << power)
		}
		ticks = append(ticks, tick)
	}
	return ticks
}

func percentileTicks(_, hi float64) []plot.Tick {
	ticks := []plot.Tick{{Value: 0, Label: "0"}, {Value: math.Log10(2), Label: "50"}, {Value: 1, Label: "90"}}
	for nines := 2; nines <= int(hi); nines++ {
		ticks = append(ticks, plot.Tick{Value: float64(nines), Label: strings.TrimSuffix("99."+strings.Repeat("9", nines-2), ".")})
	}
	return ticks
}

// shorten cuts text to a length, and drops what XML cannot carry.
func shorten(text string, length int) string {
	runes := slices.DeleteFunc([]rune(text), func(r rune) bool { return !unicode.IsGraphic(r) })
	if len(runes) > length {
		runes = append(runes[:length-1], '…')
	}
	return string(runes)
}
