package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/goiwarp/iwarp/verbs"
)

// The store's refusals.
var (
	ErrNotFound = errors.New("no such key")
	ErrFull     = errors.New("the store is full")
)

// A Client is a connection to a store, for one goroutine at a time.
type Client struct {
	conn *verbs.Conn
	buf  verbs.MR // the server Reads a Put's value from here, and a Get's lands here
}

// Dial connects to the store at a "host:port" address.
func Dial(ctx context.Context, rdma verbs.Provider, address string) (*Client, error) {
	conn, err := verbs.Dial(ctx, rdma, address, verbs.ConnConfig{})
	if err != nil {
		return nil, err
	}
	buf, err := conn.Alloc(maxValue, verbs.LocalWrite|verbs.RemoteWrite|verbs.RemoteRead)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &Client{conn, buf}, nil
}

// Close disconnects.
func (c *Client) Close() error { return c.conn.Close() }

// Put stores a value.
func (c *Client) Put(ctx context.Context, key string, value []byte) error {
	if len(value) > maxValue {
		return fmt.Errorf("a value of %d bytes, but the limit is %d", len(value), maxValue)
	}
	copy(c.buf.Bytes(), value)
	_, err := c.call(ctx, header{Kind: kindPut, Value: c.buf.Remote(), Length: uint32(len(value))}, key)
	return err
}

// Get asks where a value is, and fetches it by RDMA Read.
func (c *Client) Get(ctx context.Context, key string) ([]byte, error) {
	reply, err := c.call(ctx, header{Kind: kindGet}, key)
	if err != nil {
		return nil, err
	}
	if err := c.conn.Do(ctx, reply.read(c.buf)); err != nil {
		return nil, err
	}
	return bytes.Clone(c.buf.Bytes()[:reply.Length]), nil
}

func (c *Client) call(ctx context.Context, request header, key string) (reply header, err error) {
	if len(key) > maxKey {
		return reply, fmt.Errorf("a key of %d bytes, but the limit is %d", len(key), maxKey)
	}
	if err := c.conn.Send(ctx, request.encode(key)); err != nil {
		return reply, err
	}
	msg, err := c.conn.Recv(ctx)
	if err != nil {
		// A late reply must not be taken for that of the next request.
		return reply, errors.Join(err, c.conn.Endpoint.Disconnect())
	}
	switch reply, _, err = decode(msg); {
	case err != nil || reply.Kind == kindOK:
		return reply, err
	case reply.Kind == kindNotFound:
		return reply, ErrNotFound
	case reply.Kind == kindFull:
		return reply, ErrFull
	}
	return reply, fmt.Errorf("unknown reply %d", reply.Kind)
}
