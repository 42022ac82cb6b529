//go:build ibverbs && linux && cgo

package interop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

// A subject is the lab's driver, or the profile that stands for it.
type subject struct {
	verbs.Provider
	addr string
}

func profileSubjects(t *testing.T) (driver, profile subject) {
	addr, name := deviceAddr(t), "siw"
	switch {
	case labHas("rxe"):
		name = "roce"
	case !labHas("siw") || labHas("crc") || labHas("p2p") || labHas("gso") || labHas("mpa1"):
		t.Skip("the profiles describe the lab's stock siw and rxe")
	}
	p, err := iwarp.Open(iwarp.Config{Backend: "ibv"})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return subject{p, addr}, subject{emultest.Open(t, emultest.Config{TCP: true, Profile: name, Lax: true}), addr}
}

func TestProfileLimits(t *testing.T) {
	driver, profile := profileSubjects(t)
	attr := func(s subject) verbs.DeviceAttr {
		devices, err := s.Devices()
		require.NoError(t, err)
		return devices[0].Attr()
	}
	want, got := attr(driver), attr(profile)
	most := attr(subject{Provider: emultest.Open(t, emultest.Config{Emul: emul.Config{Fabric: want.Transport}})})
	t.Logf("the driver: %+v", want)
	assert.Equal(t, want.Transport, got.Transport)
	assert.Equal(t, want.Features.String(), got.Features.String())
	for field, limit := range reflect.ValueOf(want.Limits).Fields() {
		of := func(l verbs.Limits) int64 { return reflect.ValueOf(l).FieldByIndex(field.Index).Int() }
		assert.Equal(t, min(limit.Int(), of(most.Limits)), of(got.Limits), field.Name)
	}
}

func TestProfileBehaviour(t *testing.T) {
	if labHas("rxe") {
		t.Skip("the probes are for siw")
	}
	for name, tc := range map[string]struct {
		probe func(subject, *testing.T) string
		want  string
	}{
		"request":             {subject.request, "1002 00070009, dials 1"},
		"plain reply":         {replyTo(wiretest.S, 0), "flags 10, peer-to-peer false"},
		"reply with CRC, RTR": {replyTo(wiretest.S|wiretest.C, wiretest.PeerToPeer|wiretest.ReadRTR), "flags 50, peer-to-peer true"},
		"reply to markers":    {replyTo(wiretest.S|wiretest.M, 0), "refused"},
		"private data":        {subject.privateData, "251 bytes arrive"},
		"unsignaled work":     {subject.unsignaled, "fills the queue"},
		"plain Read sink":     {subject.plainSink, "read"},
	} {
		t.Run(name, func(t *testing.T) {
			driver, profile := profileSubjects(t)
			assert.Equal(t, tc.want, tc.probe(driver, t), "the driver")
			assert.Equal(t, tc.want, tc.probe(profile, t), "the profile")
		})
	}
}

// request hangs up on the subject's Request, and counts how often it dials.
func (s subject) request(t *testing.T) string {
	ln, err := net.Listen("tcp", net.JoinHostPort(s.addr, "0"))
	require.NoError(t, err)
	var frames [][]byte
	done := make(chan struct{})
	go func() {
		defer close(done)
		for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
			frame, _ := wiretest.ReadSetup(c)
			frames = append(frames, frame)
			_ = c.(*net.TCPConn).SetLinger(0)
			c.Close()
		}
	}()
	_, err = verbs.Dial(testContext(t), s, ln.Addr().String(), verbs.ConnConfig{Raw: true, Params: verbs.ConnParams{IRD: 7, ORD: 9}})
	assert.Error(t, err)
	ln.Close()
	<-done
	require.NotEmpty(t, frames)
	require.Len(t, frames[0], 24)
	return fmt.Sprintf("%x %x, dials %d", frames[0][16:18], frames[0][20:], len(frames))
}

// serve accepts one connection, which it closes with the test.
func (s subject) serve(t *testing.T) (address string, accepted func() *verbs.Conn) {
	ln, err := s.Listen(net.JoinHostPort(s.addr, "0"), verbs.ListenConfig{})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(testContext(t))
	var conn *verbs.Conn
	done := make(chan struct{})
	go func() {
		defer close(done)
		conn, err = verbs.Accept(ctx, ln, verbs.ConnConfig{})
	}()
	t.Cleanup(func() {
		cancel()
		if <-done; conn != nil {
			assert.NoError(t, conn.Close())
		}
		assert.NoError(t, ln.Close())
	})
	return ln.Addr().String(), func() *verbs.Conn {
		<-done
		require.NoError(t, err)
		return conn
	}
}

func replyTo(flags byte, control uint32) func(subject, *testing.T) string {
	return func(s subject, t *testing.T) string {
		address, _ := s.serve(t)
		c, err := net.Dial("tcp", address)
		require.NoError(t, err)
		defer c.Close()
		require.NoError(t, c.SetDeadline(time.Now().Add(patience)))
		_, err = c.Write(wiretest.Setup(wiretest.RequestKey, flags, 2, wiretest.Word(control, 4, 4)))
		require.NoError(t, err)
		reply, err := wiretest.ReadSetup(c)
		require.NoError(t, err)
		if reply[16]&wiretest.R != 0 {
			return "refused"
		}
		return fmt.Sprintf("flags %02x, peer-to-peer %t", reply[16], reply[20]&0x80 != 0)
	}
}

func (s subject) connect(t *testing.T, privateData []byte) (client, server *verbs.Conn) {
	address, accepted := s.serve(t)
	client, err := verbs.Dial(testContext(t), s, address, verbs.ConnConfig{Raw: true, Params: verbs.ConnParams{PrivateData: privateData}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client, accepted()
}

// regions connects, and gives a region on each side; the server's holds "read".
func (s subject) regions(t *testing.T) (client, server *verbs.Conn, local, remote verbs.MR) {
	client, server = s.connect(t, nil)
	local, err := client.Alloc(4, verbs.LocalWrite)
	require.NoError(t, err)
	remote, err = server.Alloc(4, verbs.LocalWrite|verbs.RemoteRead|verbs.RemoteWrite)
	require.NoError(t, err)
	copy(remote.Bytes(), "read")
	return client, server, local, remote
}

func (s subject) privateData(t *testing.T) string {
	data := bytes.Repeat([]byte{0xA5}, 251)
	_, server := s.connect(t, data)
	return fmt.Sprintf("%d bytes arrive", bytes.Count(server.Peer.PrivateData, data[:1]))
}

// unsignaled sends one message at a time, so a queue can fill only by keeping finished work.
func (s subject) unsignaled(t *testing.T) string {
	client, server, local, _ := s.regions(t)
	for range 2 * client.QP.Config().SendDepth {
		_, err := client.QP.PostSend([]verbs.SendWR{{Flags: verbs.Unsignaled, SGL: []verbs.SGE{local.SGE()}}})
		if errors.Is(err, verbs.ErrQueueFull) {
			return "fills the queue"
		}
		require.NoError(t, err)
		_, err = server.Recv(testContext(t))
		require.NoError(t, err)
	}
	return "never fills the queue"
}

func (s subject) plainSink(t *testing.T) string {
	client, _, local, remote := s.regions(t)
	if err := client.Do(testContext(t), verbs.SendWR{Op: verbs.OpRead, SGL: []verbs.SGE{local.SGE()}, Remote: remote.Remote()}); err != nil {
		return err.Error()
	}
	return string(local.Bytes())
}
