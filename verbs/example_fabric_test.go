// With the tag, iwarp.Open would need a real device.
//go:build !ibverbs

package verbs_test

import (
	"context"
	"fmt"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

// Two QPs connect by number, as most programs for RoCE and InfiniBand do.
func Example_byNumber() {
	rdma := must(iwarp.Open(iwarp.Config{Emul: emul.Config{Fabric: verbs.RoCE}}))
	defer rdma.Close()
	dev := must(rdma.Devices())[0]
	pd := must(dev.AllocPD())
	cq := must(dev.CreateCQ(verbs.CQConfig{}))
	sender := must(pd.CreateQP(verbs.QPConfig{SendCQ: cq}))
	receiver := must(pd.CreateQP(verbs.QPConfig{SendCQ: cq}))

	// Two programs would swap these addresses over a channel of their own.
	check(sender.Connect(receiver.Addr(), verbs.QPParams{}))
	check(receiver.Connect(sender.Addr(), verbs.QPParams{}))

	in := must(pd.Alloc(64, verbs.LocalWrite))
	out := must(pd.Register([]byte("hello by number"), 0))
	must(receiver.PostRecv([]verbs.RecvWR{{SGL: []verbs.SGE{in.SGE()}}}))
	must(sender.PostSend([]verbs.SendWR{{Op: verbs.OpSendImm, Imm: 42, SGL: []verbs.SGE{out.SGE()}}}))

	wcs := make([]verbs.Completion, 1)
	for range 2 { // the Send and the receive
		must(cq.Wait(context.Background(), wcs))
		check(wcs[0].Err())
		if wc := wcs[0]; wc.Op == verbs.OpRecv {
			fmt.Printf("%s, with %d\n", in.Bytes()[:wc.Length], wc.Imm)
		}
	}
	// Output: hello by number, with 42
}

// A server returns a datagram to whoever sent it.
func Example_datagrams() {
	rdma := must(iwarp.Open(iwarp.Config{Emul: emul.Config{Fabric: verbs.RoCE}}))
	defer rdma.Close()
	dev := must(rdma.Devices())[0]
	pd := must(dev.AllocPD())
	cq := must(dev.CreateCQ(verbs.CQConfig{}))
	open := func() (verbs.QP, verbs.MR) {
		qp := must(pd.CreateQP(verbs.QPConfig{Type: verbs.UD, SendCQ: cq}))
		in := must(pd.Alloc(verbs.GRHLen+64, verbs.LocalWrite)) // the route header comes first
		must(qp.PostRecv([]verbs.RecvWR{{SGL: []verbs.SGE{in.SGE()}}}))
		return qp, in
	}
	// exchange sends a datagram, and returns the completion of its receive.
	exchange := func(from verbs.QP, data verbs.SGE, to verbs.Dest) *verbs.Completion {
		must(from.PostSend([]verbs.SendWR{{SGL: []verbs.SGE{data}, Dest: to, Flags: verbs.Unsignaled}}))
		wcs := make([]verbs.Completion, 1)
		must(cq.Wait(context.Background(), wcs))
		check(wcs[0].Err())
		return &wcs[0]
	}
	client, reply := open()
	server, request := open()

	there := must(pd.CreateAH(server.Addr(), verbs.AHConfig{}))
	wc := exchange(client, must(pd.Register([]byte("ping"), 0)).SGE(), verbs.Dest{AH: there, Num: server.Num()})

	back := must(pd.CreateAHFrom(wc, request.Bytes()))
	echo := verbs.SGE{Buf: request.Bytes()[verbs.GRHLen:wc.Length], LKey: request.LKey()}
	wc = exchange(server, echo, verbs.Dest{AH: back, Num: wc.Source.Num})
	fmt.Printf("%s\n", reply.Bytes()[verbs.GRHLen:wc.Length])
	// Output: ping
}
