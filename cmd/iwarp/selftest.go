package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/internal/host"
	"github.com/goiwarp/iwarp/verbs"
)

// diagnoseEmulator runs the self-test, and tells whom a RoCE or InfiniBand device can reach.
func diagnoseEmulator(ctx context.Context, cfg iwarp.Config) []host.Finding {
	const passed = "the emulator passed its self-test: Send, Write and Read over 127.0.0.1"
	port, err := selfTest(ctx, cfg)
	if err != nil {
		return []host.Finding{{Topic: "emulator", Level: host.Broken,
			Message: "the emulator failed its self-test: " + strings.ReplaceAll(err.Error(), "\n", "; "),
			Fix:     "check the IWARP_* variables, and that the loopback interface is up and no firewall blocks it"}}
	}
	if port.Is(verbs.IWARP) {
		return []host.Finding{{Topic: "emulator", Level: host.OK, Message: passed}}
	}
	reach := host.Finding{Topic: "fabric", Level: host.Note,
		Message: fmt.Sprintf("the emulator's %s runs over TCP, so it reaches no adapter", port.Transport),
		Fix:     "run its peer on the emulator too, with the same --fabric"}
	if gid, _ := netip.ParseAddr(port.GIDs[0].GID); !gid.Unmap().IsGlobalUnicast() {
		reach.Message += ", and its GIDs lead only to this host"
		reach.Fix += "; between two hosts, give each its own address with --emul-address"
	}
	return []host.Finding{{Topic: "emulator", Level: host.OK, Message: fmt.Sprintf("%s, and a Send by QP number, as %s", passed, port.Transport)}, reach}
}

// selfTest connects the emulator to itself and checks the data of each operation. It
// returns the port that it used.
func selfTest(ctx context.Context, cfg iwarp.Config) (port host.Port, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	p, err := iwarp.Open(cfg)
	if err != nil {
		return port, err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	client, server, err := connectToSelf(ctx, p)
	if err == nil {
		err = exercise(ctx, client, server)
	}
	if err == nil {
		port, err = emulatedPort(client.PD.Device())
	}
	if err == nil && !port.Is(verbs.IWARP) {
		err = sendByNumber(ctx, client.PD.Device())
	}
	return port, err
}

// sendByNumber has a QP send to itself. The provider's Close frees what it makes.
func sendByNumber(ctx context.Context, dev verbs.Device) error {
	pd, err1 := dev.AllocPD()
	cq, err2 := dev.CreateCQ(verbs.CQConfig{})
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	qp, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq})
	if err != nil {
		return err
	}
	_, err1 = qp.PostRecv([]verbs.RecvWR{{}})
	err2 = qp.Connect(qp.Addr(), verbs.QPParams{})
	_, err = qp.PostSend([]verbs.SendWR{{}})
	err = errors.Join(err1, err2, err)
	for wc, left := make([]verbs.Completion, 1), 2; left > 0 && err == nil; left-- {
		if _, err = cq.Wait(ctx, wc); err == nil {
			err = cmp.Or(qp.Err(), wc[0].Err())
		}
	}
	return err
}

func connectToSelf(ctx context.Context, p verbs.Provider) (client, server *verbs.Conn, err error) {
	ln, err := p.Listen("127.0.0.1:0", verbs.ListenConfig{})
	if err != nil {
		return nil, nil, err
	}
	err = bothEnds(ctx,
		func(ctx context.Context) (err error) {
			server, err = verbs.Accept(ctx, ln, verbs.ConnConfig{})
			return err
		},
		func(ctx context.Context) (err error) {
			client, err = verbs.Dial(ctx, p, ln.Addr().String(), verbs.ConnConfig{})
			return err
		})
	return client, server, err
}

func exercise(ctx context.Context, client, server *verbs.Conn) error {
	const size, access = 256 << 10, verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead
	source, err1 := client.Alloc(size, access)
	sink, err2 := client.Alloc(size, access)
	target, err3 := server.Alloc(size, access)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	data := source.Bytes()
	rand.Read(data)
	for _, wr := range []verbs.SendWR{
		{Op: verbs.OpSend, SGL: []verbs.SGE{{Buf: data[:64], LKey: source.LKey()}}},
		{Op: verbs.OpWrite, SGL: []verbs.SGE{source.SGE()}, Remote: target.Remote()},
		{Op: verbs.OpRead, SGL: []verbs.SGE{sink.SGE()}, Remote: target.Remote()},
	} {
		if err := client.Do(ctx, wr); err != nil {
			return fmt.Errorf("%v: %w", wr.Op, err)
		}
	}
	msg, err := server.Recv(ctx)
	if err == nil && (!bytes.Equal(msg, data[:64]) || !bytes.Equal(sink.Bytes(), data)) {
		return errors.New("the data changed on its way")
	}
	return err
}
