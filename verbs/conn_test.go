package verbs_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

// The contract suite has the promises that need no fault and no fake clock.

func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func faulty(t *testing.T, spec string) emultest.Config {
	fault, err := emultest.ParseFault(spec)
	require.NoError(t, err)
	return emultest.Config{Faults: []emultest.Fault{fault}}
}

func sendAll(ctx context.Context, c *verbs.Conn, n int) (sent int, err error) {
	for ; sent < n; sent++ {
		if err = c.Send(ctx, fmt.Append(nil, sent)); err != nil {
			break
		}
	}
	return sent, err
}

// recvAll takes up to n messages of sendAll, with a pause before each.
func recvAll(t *testing.T, c *verbs.Conn, n int, pause time.Duration) (got int, err error) {
	for ; got < n; got++ {
		time.Sleep(pause)
		msg, err := c.Recv(t.Context())
		if err != nil {
			assert.Nil(t, msg)
			return got, err
		}
		assert.Equal(t, fmt.Sprint(got), string(msg))
	}
	return got, nil
}

func TestSlowReadersLoseNothingOnAnyProfile(t *testing.T) {
	for _, profile := range emultest.Profiles() {
		bubble(t, profile, func(t *testing.T) {
			cfg := emultest.Config{Profile: profile}
			p := emultest.NewPair(t, emultest.PairConfig{Client: cfg, Server: cfg})
			errs := make(chan error)
			for i, c := range []*verbs.Conn{p.Client, p.Server} {
				go func() {
					_, err := sendAll(t.Context(), c, 200)
					errs <- err
				}()
				go func() {
					_, err := recvAll(t, c, 200, time.Duration(1+9*i)*time.Second)
					errs <- err
				}()
			}
			for range 4 {
				assert.NoError(t, <-errs)
			}
			assert.NoError(t, p.Server.Close())
			assert.NoError(t, p.Client.Close())
		})
	}
}

// The bubble's clock moves only while every goroutine is blocked.
func TestWaitingConnIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := emultest.NewPair(t, emultest.PairConfig{})
		done := make(chan error)
		go func() {
			_, err := sendAll(t.Context(), p.Client, 33)
			done <- err
		}()
		go func() {
			_, err := p.Client.Recv(t.Context())
			done <- err
		}()
		time.Sleep(time.Minute)
		before, err := emul.CountersOf(p.Client.QP)
		require.NoError(t, err)
		time.Sleep(24 * time.Hour)
		after, err := emul.CountersOf(p.Client.QP)
		require.NoError(t, err)
		assert.Equal(t, before, after)
		assert.NoError(t, p.Client.Close())
		assert.ErrorIs(t, <-done, verbs.ErrClosed)
		assert.ErrorIs(t, <-done, verbs.ErrClosed)
	})
}

func TestCloseIsNilOnlyIfAllArrived(t *testing.T) {
	const count = 40
	for _, kind := range []string{"cut", "stall", "corrupt", "completion", "post"} {
		var outcomes [2]int
		for at := 1; at <= count+6; at++ {
			spec := fmt.Sprint(kind, ":", at)
			bubble(t, spec, func(t *testing.T) {
				client := faulty(t, spec)
				client.OptionalFaults = at > count // the last lie beyond the traffic
				p := emultest.NewPair(t, emultest.PairConfig{Client: client})
				received := make(chan int)
				go func() {
					got, _ := recvAll(t, p.Server, count, time.Millisecond)
					received <- got
				}()
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				sent, _ := sendAll(ctx, p.Client, count)
				err := p.Client.Close()
				time.Sleep(time.Minute)
				require.NoError(t, p.Server.Endpoint.Disconnect())
				if got := <-received; err == nil {
					outcomes[0]++
					assert.GreaterOrEqual(t, got, sent)
				} else {
					outcomes[1]++
					assert.ErrorIs(t, err, verbs.ErrUndelivered)
				}
			})
		}
		assert.NotContains(t, outcomes, 0, "%s must give both outcomes", kind)
	}
}

func TestCloseTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := emultest.NewPair(t, emultest.PairConfig{Client: faulty(t, "stall:1"), Conn: verbs.ConnConfig{CloseTimeout: time.Hour}})
		require.NoError(t, p.Client.Send(t.Context(), nil))
		start := time.Now()
		err := p.Client.Close()
		assert.Equal(t, time.Hour, time.Since(start))
		assert.ErrorIs(t, err, verbs.ErrUndelivered)
		assert.ErrorContains(t, err, "did not confirm within 1h")
	})
}

func TestCloseDoesNotWaitOnAClosedQP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := emultest.NewPair(t, emultest.PairConfig{})
		require.NoError(t, p.Client.Send(t.Context(), nil))
		require.NoError(t, p.Client.Endpoint.Close())
		start := time.Now()
		assert.ErrorIs(t, p.Client.Close(), verbs.ErrUndelivered)
		assert.Zero(t, time.Since(start))
	})
}

func TestCloseAfterPeerCountsWhatItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := emultest.NewPair(t, emultest.PairConfig{Client: faulty(t, "stall:2")})
		// A message of the program's own must not stand in for one that is lost.
		_, err := p.Client.QP.PostSend([]verbs.SendWR{{}})
		require.NoError(t, err)
		_, err = p.Client.SendCQ.Wait(t.Context(), make([]verbs.Completion, 1))
		require.NoError(t, err)
		require.NoError(t, p.Client.Send(t.Context(), nil))
		time.Sleep(time.Second)
		require.NoError(t, p.Server.Close())
		<-p.Client.Endpoint.Done()
		err = p.Client.Close()
		assert.ErrorIs(t, err, verbs.ErrUndelivered)
		assert.ErrorContains(t, err, "the peer closed without 1 of the messages")
	})
}

// A Chelsio adapter refuses receives once the peer has begun to close.
func TestRecvGivesEveryMessageBeforeAFailedPost(t *testing.T) {
	const initial = 2*4 + 3
	for at := initial + 1; at <= initial+4; at++ {
		bubble(t, fmt.Sprint(at), func(t *testing.T) {
			p := emultest.NewPair(t, emultest.PairConfig{
				Server: faulty(t, fmt.Sprint("post-recv:", at)), Conn: verbs.ConnConfig{Receives: 4},
			})
			_, err := sendAll(t.Context(), p.Client, 8)
			require.NoError(t, err)
			synctest.Wait()
			got, err := recvAll(t, p.Server, 9, 0)
			assert.Equal(t, 8, got)
			assert.ErrorIs(t, err, emultest.ErrInjected)
		})
	}
}

func TestFailTakesAConnsSendCQ(t *testing.T) {
	p := emultest.NewPair(t, emultest.PairConfig{})
	require.NoError(t, emul.Fail(p.Client.SendCQ, nil))
	_, err := p.Client.SendCQ.Poll(make([]verbs.Completion, 1))
	assert.ErrorIs(t, err, verbs.ErrOverrun)
}

// forged connects a Raw client, whose private data the test writes, to a Conn.
func forged(t *testing.T, trailer string) (client, server *verbs.Conn, err error) {
	rdma := emultest.Open(t, emultest.Config{})
	ln, err := rdma.Listen("127.0.0.1:0", verbs.ListenConfig{})
	require.NoError(t, err)
	defer ln.Close()
	dialed := make(chan struct{})
	go func() {
		defer close(dialed)
		client, _ = verbs.Dial(t.Context(), rdma, ln.Addr().String(),
			verbs.ConnConfig{Raw: true, Params: verbs.ConnParams{PrivateData: []byte(trailer)}})
	}()
	r, err := verbs.NextRequest(t.Context(), ln)
	require.NoError(t, err)
	server, err = r.Accept(verbs.ConnConfig{Receives: 1, MaxMessage: 8})
	<-dialed
	t.Cleanup(func() {
		for _, c := range []*verbs.Conn{client, server} {
			if c != nil {
				_ = c.Close() // the test has broken the connection
			}
		}
	})
	return client, server, err
}

// offer is a trailer up to its interval, as docs/conn.md has it.
const offer = "TOKEN..." + "\x00\x00\x00\x00\x00\x00\x00\x00" + "\x00\x00\x00\x00" + "\x00\x00\x10\x00"

func TestBadTrailerIsRefused(t *testing.T) {
	for trailer, want := range map[string]string{
		offer + "\x00\x01" + "\x02Ciwfc": "version 2, but ours is 1",
		offer + "\x00\x00" + "\x01Ciwfc": "room for no message",
	} {
		client, _, err := forged(t, trailer)
		assert.Nil(t, client)
		assert.ErrorIs(t, err, verbs.ErrProtocol)
		assert.ErrorContains(t, err, want)
	}
}

func TestWireFormat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server, err := forged(t, "data"+offer+"\x00\x01\x01Ciwfc\x00\x00\x00")
		require.NoError(t, err)
		assert.Equal(t, "data", string(server.Peer.PrivateData))
		require.NoError(t, client.Send(t.Context(), []byte("hi")))
		synctest.Wait() // Send does not wait for the message to be placed, and the final count must include it
		sent, err := sendAll(t.Context(), server, 2)
		require.NoError(t, err, "after %d", sent)
		require.NoError(t, server.Endpoint.Err())
		closed := make(chan error)
		go func() { closed <- server.Close() }()
		for _, want := range []string{"0", "TOKEN...\x01\x00\x00\x00\x00\x00\x00\x00", "1", "TOKEN...\x03\x00\x00\x00\x00\x00\x00\x01"} {
			got, err := client.Recv(t.Context())
			require.NoError(t, err)
			assert.Equal(t, want, string(got))
		}
		assert.NoError(t, <-closed)
	})
}

// controlFor is a control message to c with a count of 0, as docs/conn.md has it.
func controlFor(c *verbs.Conn, kind byte) []byte {
	return append(binary.BigEndian.AppendUint64(nil, verbs.TokenOf(c)), kind, 0, 0, 0, 0, 0, 0, 0)
}

func TestPeerThatBreaksFlowControl(t *testing.T) {
	for name, tc := range map[string]struct {
		kinds []byte // 0 for a message of the program's
		want  string
	}{
		"an answer to no marker": {[]byte{2}, "control message of kind 2"},
		"two markers":            {[]byte{0, 1, 1}, "control message of kind 1"},
		"an unknown kind":        {[]byte{9}, "control message of kind 9"},
		"beyond the window":      {make([]byte, 6), "more than 5 messages ahead"},
	} {
		bubble(t, name, func(t *testing.T) {
			p := emultest.NewPair(t, emultest.PairConfig{Conn: verbs.ConnConfig{Receives: 1}})
			mr, err := p.Client.Alloc(16, 0)
			require.NoError(t, err)
			// The server polls while it waits for room, and the client never polls.
			failed := make(chan error, 1)
			if name == "an answer to no marker" {
				go func() { _, err := p.Server.Recv(t.Context()); failed <- err }()
			} else {
				go func() { _, err := sendAll(t.Context(), p.Server, 3); failed <- err }()
			}
			for _, kind := range tc.kinds {
				synctest.Wait()
				sge := verbs.SGE{LKey: mr.LKey()}
				if kind != 0 {
					sge.Buf = mr.Bytes()[:copy(mr.Bytes(), controlFor(p.Server, kind))]
				}
				_, err = p.Client.QP.PostSend([]verbs.SendWR{{SGL: []verbs.SGE{sge}}})
				require.NoError(t, err)
				_, err = p.Client.SendCQ.Wait(t.Context(), make([]verbs.Completion, 1))
				require.NoError(t, err)
			}
			err = <-failed
			assert.ErrorIs(t, err, verbs.ErrConnectionLost)
			assert.ErrorContains(t, err, tc.want)
			assert.False(t, errors.Is(err, verbs.ErrDisconnected))
		})
	}
}

// A caller that polls SendCQ can lose its processor, and nobody else may then free slots.
func TestAnswersDoNotFillTheSendQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := emultest.NewPair(t, emultest.PairConfig{Conn: verbs.ConnConfig{Receives: 1}})
		release, errs := make(chan struct{}), make(chan error)
		verbs.DelaySendWaits(p.Server, release)
		const count = 300
		go func() { _, err := p.Server.SendCQ.Wait(t.Context(), make([]verbs.Completion, 1)); errs <- err }()
		go func() { _, err := sendAll(t.Context(), p.Client, count); errs <- err }()
		go func() { _, err := recvAll(t, p.Server, count, 0); errs <- err }()
		synctest.Wait()
		wrs := slices.Repeat([]verbs.SendWR{{Op: verbs.OpWrite, Flags: verbs.Unsignaled}}, verbs.DefaultQueueDepth)
		wrs[len(wrs)-1].Flags = 0
		_, err := p.Server.QP.PostSend(wrs)
		assert.NoError(t, err)
		close(release)
		for range 3 {
			assert.NoError(t, <-errs)
		}
	})
}
