package iwarp_test

import (
	"context"
	"fmt"
	"log"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/verbs"
)

func Example() {
	// Without Backend, the build tag decides. Real devices have no loopback address.
	rdma, err := iwarp.Open(iwarp.Config{Backend: "emul"})
	if err != nil {
		log.Fatal(err)
	}
	defer rdma.Close()
	ln, err := rdma.Listen("127.0.0.1:0", verbs.ListenConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer ln.Close()

	ctx, sent := context.Background(), make(chan error)
	go func() {
		client, err := verbs.Dial(ctx, rdma, ln.Addr().String(), verbs.ConnConfig{})
		if err != nil {
			log.Fatal(err)
		}
		defer client.Close()
		sent <- client.Send(ctx, []byte("hello"))
	}()

	server, err := verbs.Accept(ctx, ln, verbs.ConnConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	msg, err := server.Recv(ctx)
	fmt.Println(string(msg), err, <-sent)
	// Output: hello <nil> <nil>
}
