// Command grpc runs gRPC over RDMA: a server of the standard health service, and a
// client that checks and watches it. The service needs no generated code of its
// own, and any other works in the same way.
//
// On a real device, build with -tags ibverbs and put its address in RDMA_ADDR.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/stream"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// serve starts a server, and returns its address.
func serve(rdma verbs.Provider, service healthpb.HealthServer) (address string, stop func(), err error) {
	host := cmp.Or(os.Getenv("RDMA_ADDR"), "127.0.0.1")
	ln, err := stream.Listen(rdma, net.JoinHostPort(host, "0"), stream.Config{})
	if err != nil {
		return "", nil, err
	}
	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, service)
	go func() {
		if err := server.Serve(ln); err != nil {
			log.Print(err)
		}
	}()
	return ln.Addr().String(), server.GracefulStop, nil
}

func dial(rdma verbs.Provider, address string) (*grpc.ClientConn, error) {
	dialer := stream.Dialer{Provider: rdma}
	return grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", address)
		}))
}

func run(ctx context.Context, out io.Writer) error {
	rdma, err := iwarp.Open(iwarp.Config{})
	if err != nil {
		return err
	}
	defer rdma.Close()
	service := health.NewServer()
	address, stop, err := serve(rdma, service)
	if err != nil {
		return err
	}
	defer stop()
	conn, err := dial(rdma, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	client := healthpb.NewHealthClient(conn)

	reply, err := client.Check(ctx, &healthpb.HealthCheckRequest{})
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "a call:", reply.Status)

	watch, err := client.Watch(ctx, &healthpb.HealthCheckRequest{})
	if err != nil {
		return err
	}
	for range 2 {
		if reply, err = watch.Recv(); err != nil {
			return err
		}
		fmt.Fprintln(out, "a stream:", reply.Status)
		service.Shutdown()
	}
	return nil
}
