package chart_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/bench/chart"
)

func ExampleWriteSVG() {
	report := bench.NewReport("write_bw", "emul")
	report.Results = []bench.Result{
		{Size: 4096, Iterations: 5000, BytesPerSecond: 1e9},
		{Size: 65536, Iterations: 5000, BytesPerSecond: 2e9},
	}
	var svg strings.Builder
	err := chart.WriteSVG(&svg, chart.Bandwidth, []chart.Run{{Name: "laptop", Report: report}}, chart.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Contains(svg.String(), "laptop: write_bw on emul"))
	// Output: true
}
