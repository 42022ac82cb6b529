package capture_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/capture"
	"github.com/goiwarp/iwarp/rdmap/dissect"
	"github.com/goiwarp/iwarp/verbs"
)

func Example() {
	var file bytes.Buffer // capture.Create records into a file
	w, err := capture.NewWriter(&file)
	check(err)
	rdma, err := emul.Open(emul.Config{CRC: emul.CRCOn, Hooks: []emul.Hooks{w.Hooks()}})
	check(err)

	ctx := context.Background()
	ln, err := rdma.Listen("127.0.0.1:0", verbs.ListenConfig{})
	check(err)
	go func() {
		client, err := verbs.Dial(ctx, rdma, ln.Addr().String(), verbs.ConnConfig{})
		if err == nil {
			_ = client.Send(ctx, []byte("hello"))
		}
	}()
	server, err := verbs.Accept(ctx, ln, verbs.ConnConfig{})
	check(err)
	_, err = server.Recv(ctx)
	check(err)
	check(rdma.Close())
	check(w.Close())

	_, err = dissect.Decode(&file, func(e dissect.Event) error {
		if m, ok := e.(*dissect.Message); ok && m.Type == dissect.TypeSend {
			fmt.Println(m)
		}
		return nil
	})
	check(err)
	// Output: Send: 5 bytes, MSN 1, CRC good, data "hello"
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
