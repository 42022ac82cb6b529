package main

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/goiwarp/iwarp"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func guard(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func TestRun(t *testing.T) {
	var out strings.Builder
	check(t, run(guard(t), &out))
	if want := "a call: SERVING\na stream: SERVING\na stream: NOT_SERVING\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

// The name is many windows long, and the server knows it only if every byte is right.
func TestLargeConcurrentCalls(t *testing.T) {
	rdma, err := iwarp.Open(iwarp.Config{})
	check(t, err)
	defer rdma.Close()
	service, name := health.NewServer(), strings.Repeat("a service with a long name ", 40_000)
	service.SetServingStatus(name, healthpb.HealthCheckResponse_SERVING)
	address, stop, err := serve(rdma, service)
	check(t, err)
	defer stop()
	conn, err := dial(rdma, address)
	check(t, err)
	defer conn.Close()

	ctx := guard(t)
	var calls sync.WaitGroup
	for range 8 {
		calls.Go(func() {
			reply, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{Service: name})
			if reply.GetStatus() != healthpb.HealthCheckResponse_SERVING {
				t.Errorf("got %v, %v", reply, err)
			}
		})
	}
	calls.Wait()
}
