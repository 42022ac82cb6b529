package emul_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// The emulator is as strict as an adapter, and unlike one it says what went
// wrong. Here a client sends more than the server's receives hold.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	rdma, err := emul.Open(emul.Config{CRC: emul.CRCOn, Markers: true})
	check(err)
	defer rdma.Close()
	ln, err := rdma.Listen("127.0.0.1:0", verbs.ListenConfig{})
	check(err)
	go func() {
		_, err := verbs.Accept(ctx, ln, verbs.ConnConfig{MaxMessage: 4, Raw: true})
		check(err)
	}()

	client, err := verbs.Dial(ctx, rdma, ln.Addr().String(), verbs.ConnConfig{})
	check(err)
	fmt.Printf("%+v\n", client.Endpoint.Info().MPA)

	check(client.Send(ctx, []byte("too long"))) // it succeeds: remote errors come late
	_, err = client.Recv(ctx)
	if term, ok := errors.AsType[*verbs.TerminateError](err); ok {
		fmt.Println(term.Layer, "error type", term.Type, "code", term.Code, "from the peer:", term.Remote)
	}
	// Output:
	// {Revision:2 CRC:true SendMarkers:true RecvMarkers:true RTR:read}
	// DDP error type 2 code 5 from the peer: true
}
