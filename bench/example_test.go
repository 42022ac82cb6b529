package bench_test

import (
	"context"
	"fmt"
	"log"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/verbs"
)

// Both ends of send_lat in one process. Across two machines, one calls Serve and
// the other Run, with the same Suite.
func Example() {
	ctx := context.Background()
	rdma, err := iwarp.Open(iwarp.Config{Backend: "emul"})
	if err != nil {
		log.Fatal(err)
	}
	defer rdma.Close()
	ln, err := rdma.Listen("127.0.0.1:0", verbs.ListenConfig{})
	if err != nil {
		log.Fatal(err)
	}

	suite := bench.Suite{Test: bench.SendLat, Size: 64, Iterations: 100}
	served := make(chan error)
	go func() {
		_, err := suite.Serve(ctx, ln)
		served <- err
	}()

	report := bench.NewReport(string(suite.Test), rdma.Name())
	report.Config = suite.Config()
	if report.Results, err = suite.Run(ctx, rdma, ln.Addr().String(), verbs.ResolveConfig{}); err != nil {
		log.Fatal(err)
	}
	if err := <-served; err != nil {
		log.Fatal(err)
	}

	// report.WriteJSON would give a file for iwarp compare and iwarp report.
	res := report.Results[0]
	fmt.Printf("%s on %s: %d messages of %d bytes\n", report.Test, report.Backend, res.Iterations, res.Size)
	fmt.Println(res.LatencyKind, "median <= p99:", res.Latency.P50 <= res.Latency.P99)
	// Output:
	// send_lat on emul: 100 messages of 64 bytes
	// half_round_trip median <= p99: true
}
