// With the tag, iwarp.Open would need a real device.
//go:build !ibverbs

package verbs_test

import (
	"context"
	"fmt"
	"log"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/verbs"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A server and its client, in one process.
func Example() {
	ctx := context.Background()
	rdma, err := iwarp.Open(iwarp.Config{})
	check(err)
	defer rdma.Close() // closes all that was made through it

	ln, err := rdma.Listen("127.0.0.1:0", verbs.ListenConfig{})
	check(err)
	go func() {
		client, err := verbs.Dial(ctx, rdma, ln.Addr().String(), verbs.ConnConfig{})
		check(err)
		defer client.Close() // waits until the peer has every message
		check(client.Send(ctx, []byte("hello over RDMA")))
	}()

	server, err := verbs.Accept(ctx, ln, verbs.ConnConfig{})
	check(err)
	msg, err := server.Recv(ctx)
	check(err)
	fmt.Printf("%s\n", msg)
	<-server.Endpoint.Done() // the client has left
	// Output: hello over RDMA
}
