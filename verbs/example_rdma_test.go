//go:build !ibverbs

package verbs_test

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/verbs"
)

// connect returns both ends of a connection over loopback.
func connect(ctx context.Context, rdma verbs.Provider) (client, server *verbs.Conn) {
	ln, err := rdma.Listen("127.0.0.1:0", verbs.ListenConfig{})
	check(err)
	defer ln.Close()
	accepted := make(chan *verbs.Conn)
	go func() {
		server, err := verbs.Accept(ctx, ln, verbs.ConnConfig{})
		check(err)
		accepted <- server
	}()
	client, err = verbs.Dial(ctx, rdma, ln.Addr().String(), verbs.ConnConfig{})
	check(err)
	return client, <-accepted
}

// share tells a peer where a region is. Verbs has no message for this, so each
// program chooses its own.
func share(ctx context.Context, owner, peer *verbs.Conn, mr verbs.MR) (remote verbs.Remote) {
	msg, err := binary.Append(nil, binary.BigEndian, mr.Remote())
	check(err)
	check(owner.Send(ctx, msg))

	msg, err = peer.Recv(ctx)
	check(err)
	_, err = binary.Decode(msg, binary.BigEndian, &remote)
	check(err)
	return remote
}

// The server Writes into the client's memory.
func Example_write() {
	ctx := context.Background()
	rdma, err := iwarp.Open(iwarp.Config{})
	check(err)
	defer rdma.Close()
	client, server := connect(ctx, rdma)

	target, err := client.Alloc(12, verbs.LocalWrite|verbs.RemoteWrite)
	check(err)
	copy(target.Bytes(), "hello, .....")
	remote := share(ctx, client, server, target)

	source, err := server.Alloc(5, 0)
	check(err)
	copy(source.Bytes(), "world")
	check(server.Do(ctx, verbs.SendWR{Op: verbs.OpWrite, SGL: []verbs.SGE{source.SGE()}, Remote: remote.Add(7)}))
	// A Write tells its target nothing. A Send behind it arrives once it is in place.
	check(server.Send(ctx, nil))

	_, err = client.Recv(ctx)
	check(err)
	fmt.Printf("%s\n", target.Bytes())
	// Output: hello, world
}

// The server Reads from the client's memory, while the client does nothing.
func Example_read() {
	ctx := context.Background()
	rdma, err := iwarp.Open(iwarp.Config{})
	check(err)
	defer rdma.Close()
	client, server := connect(ctx, rdma)

	source, err := client.Alloc(12, verbs.RemoteRead)
	check(err)
	copy(source.Bytes(), "hello, world")
	remote := share(ctx, client, server, source)

	// On iWARP the response is placed as a Write is, so its sink needs RemoteWrite.
	sink, err := server.Alloc(5, verbs.LocalWrite|verbs.RemoteWrite)
	check(err)
	check(server.Do(ctx, verbs.SendWR{Op: verbs.OpRead, SGL: []verbs.SGE{sink.SGE()}, Remote: remote.Add(7)}))
	fmt.Printf("%s\n", sink.Bytes())
	// Output: world
}

// A client that makes its own queues, as it would with libibverbs, and keeps
// several requests in flight.
func Example_queues() {
	ctx := context.Background()
	rdma, err := iwarp.Open(iwarp.Config{})
	check(err)
	defer rdma.Close()
	ln, err := rdma.Listen("127.0.0.1:0", verbs.ListenConfig{})
	check(err)
	received := make(chan string, 2)
	go func() {
		server, err := verbs.Accept(ctx, ln, verbs.ConnConfig{})
		check(err)
		for range 2 {
			msg, err := server.Recv(ctx)
			check(err)
			received <- string(msg)
		}
	}()

	ep, err := rdma.Resolve(ctx, ln.Addr().String(), verbs.ResolveConfig{})
	check(err)
	pd, err := ep.Device().AllocPD()
	check(err)
	mr, err := pd.Register([]byte("onetwo"), 0)
	check(err)
	cq, err := ep.Device().CreateCQ(verbs.CQConfig{})
	check(err)
	qp, err := ep.CreateQP(pd, verbs.QPConfig{SendCQ: cq})
	check(err)
	_, err = ep.Connect(ctx, verbs.ConnParams{})
	check(err)

	_, err = qp.PostSend([]verbs.SendWR{
		{ID: 1, SGL: []verbs.SGE{{Buf: mr.Bytes()[:3], LKey: mr.LKey()}}, Flags: verbs.Unsignaled},
		{ID: 2, SGL: []verbs.SGE{{Buf: mr.Bytes()[3:], LKey: mr.LKey()}}},
	})
	check(err)
	wcs := make([]verbs.Completion, 8)
	n, err := cq.Wait(ctx, wcs)
	check(err)
	for _, wc := range wcs[:n] {
		fmt.Println(wc.Op, wc.ID, wc.Status)
	}
	fmt.Println(<-received, <-received)
	// Output:
	// Send 2 success
	// one two
}
