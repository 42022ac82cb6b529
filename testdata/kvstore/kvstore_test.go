package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/verbs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start serves a store, and returns a way to connect to it. A real device needs
// its address in RDMA_ADDR.
func start(t *testing.T, size int) (context.Context, func() *Client) {
	rdma, err := iwarp.Open(iwarp.Config{})
	check(t, err)
	t.Logf("on the %s backend", rdma.Name())
	ln, err := rdma.Listen(net.JoinHostPort(cmp.Or(os.Getenv("RDMA_ADDR"), "127.0.0.1"), "0"), verbs.ListenConfig{})
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var server sync.WaitGroup
	server.Go(func() { NewStore(size).Serve(ctx, ln) })
	t.Cleanup(func() {
		cancel()
		server.Wait()
		check(t, errors.Join(ln.Close(), rdma.Close()))
	})
	return ctx, func() *Client {
		c, err := Dial(ctx, rdma, ln.Addr().String())
		check(t, err)
		t.Cleanup(func() {
			// A connection that the test has broken cannot confirm its last request.
			broken := c.conn.QP.Err() != nil
			if err := c.Close(); !broken || !errors.Is(err, verbs.ErrUndelivered) {
				check(t, err)
			}
		})
		return c
	}
}

func TestOneClientGetsWhatAnotherPut(t *testing.T) {
	ctx, dial := start(t, 2*maxValue)
	writer, reader := dial(), dial()
	for _, value := range [][]byte{[]byte("first"), {}, bytes.Repeat([]byte("0123456789abcdef"), maxValue/16), []byte("last")} {
		check(t, writer.Put(ctx, "key", value))
		got, err := reader.Get(ctx, "key")
		check(t, err)
		if !bytes.Equal(got, value) {
			t.Fatalf("got %d bytes %.20q, want %d bytes %.20q", len(got), got, len(value), value)
		}
	}
}

func TestRefusalsLeaveTheClientUsable(t *testing.T) {
	ctx, dial := start(t, 8)
	c := dial()
	if _, err := c.Get(ctx, "absent"); !errors.Is(err, ErrNotFound) {
		t.Errorf("Get of an absent key: %v", err)
	}
	if err := c.Put(ctx, "key", make([]byte, 9)); !errors.Is(err, ErrFull) {
		t.Errorf("Put beyond the arena: %v", err)
	}
	if c.Put(ctx, "key", make([]byte, maxValue+1)) == nil || c.Put(ctx, string(make([]byte, maxKey+1)), nil) == nil {
		t.Error("Put took a value or key that is too long")
	}
	check(t, c.Put(ctx, "key", make([]byte, 8)))
}

func TestConcurrentClients(t *testing.T) {
	ctx, dial := start(t, maxValue)
	var clients sync.WaitGroup
	for id, c := range []*Client{dial(), dial(), dial(), dial()} {
		clients.Go(func() {
			for i := range 25 {
				key, value := fmt.Sprint(id), bytes.Repeat([]byte{byte(id), byte(i)}, 100*i)
				putErr := c.Put(ctx, key, value)
				got, getErr := c.Get(ctx, key)
				if err := errors.Join(putErr, getErr); err != nil || !bytes.Equal(got, value) {
					t.Errorf("client %d, round %d: got %.8x, want %.8x: %v", id, i, got, value, err)
					return
				}
			}
		})
	}
	clients.Wait()
}

func TestClientCannotWriteTheArena(t *testing.T) {
	ctx, dial := start(t, 64)
	honest, rogue := dial(), dial()
	check(t, honest.Put(ctx, "key", []byte("value")))
	where, err := rogue.call(ctx, header{Kind: kindGet}, "key")
	check(t, err)
	write := where.read(rogue.buf)
	write.Op = verbs.OpWrite
	_ = rogue.conn.Do(ctx, write) // the refusal may come after the completion
	if _, err := rogue.Get(ctx, "key"); err == nil {
		t.Error("the connection survived a forbidden Write")
	}
	if got, err := honest.Get(ctx, "key"); string(got) != "value" {
		t.Errorf("got %q, %v", got, err)
	}
}
