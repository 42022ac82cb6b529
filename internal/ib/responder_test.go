package ib_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/ib"
)

func requestOf(op ib.Operation, bytes int) *ib.Packet {
	if op == ib.ReadRequest {
		return &ib.Packet{Opcode: ib.RC.Op(op), Length: uint32(bytes)}
	}
	return &ib.Packet{Opcode: ib.RC.Op(op), Payload: make([]byte, bytes)}
}

func TestResponderFollowsMessagesAndGoesBack(t *testing.T) {
	var r ib.Responder
	take := func(op ib.Operation, bytes int, next ib.PSN) {
		t.Helper()
		require.NoError(t, r.Check(requestOf(op, bytes), ib.MTU256, ib.MTU256))
		r.Accept(requestOf(op, bytes), ib.MTU256)
		require.Equal(t, next, r.Expected)
	}
	r.Expect(ib.MaxPSN)
	take(ib.SendFirst, 512, 1)
	take(ib.SendLast, 257, 3)
	take(ib.ReadRequest, 1000, 7)
	take(ib.WriteOnly, 0, 8)
	take(ib.WriteFirst, 256, 9)
	assert.EqualValues(t, 3, r.MSN)

	refused := ib.Envelope{SourceQP: 5, Attempt: 9}
	r.Refuse(&refused)
	assert.True(t, r.Drops(&refused))
	assert.False(t, r.Drops(&ib.Envelope{SourceQP: 5, Attempt: 10}))
	assert.False(t, r.Drops(&refused), "attempt numbers wrap")
	take(ib.WriteFirst, 256, 9)
}

func TestResponderFindsInvalidRequests(t *testing.T) {
	for _, tc := range []struct {
		inSend bool
		p      *ib.Packet
		own    ib.MTU
		want   string
	}{
		{false, requestOf(ib.SendLast, 1), ib.MTU256, "out of place"},
		{true, requestOf(ib.SendOnly, 1), ib.MTU256, "out of place"},
		{true, requestOf(ib.WriteLast, 1), ib.MTU256, "out of place"},
		{true, requestOf(ib.SendMiddle, 255), ib.MTU256, "payload of 255"},
		{false, requestOf(ib.SendFirst, 0), ib.MTU256, "payload of 0"},
		{false, requestOf(ib.FetchAdd, 8), ib.MTU256, "payload of 8"},
		{false, &ib.Packet{Opcode: ib.RC.Op(ib.ReadRequest), Length: 1<<31 + 1}, ib.MTU256, "2 GiB"},
		{false, requestOf(ib.SendOnly, 257), ib.MTU4096, "the path MTUs differ"},
		{false, requestOf(ib.ReadRequest, 257), ib.MTU4096, "the path MTUs differ"},
	} {
		var r ib.Responder
		if tc.inSend {
			r.Accept(requestOf(ib.SendFirst, 256), ib.MTU256)
		}
		assert.ErrorContains(t, r.Check(tc.p, tc.own, ib.MTU256), tc.want)
	}
	assert.NoError(t, new(ib.Responder).Check(requestOf(ib.SendOnly, 256), ib.MTU4096, ib.MTU256))
}
