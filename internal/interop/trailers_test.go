package interop

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

// siw ends a connection, for a bad CRC, if a TCP segment ends inside an FPDU's pad
// and CRC. Each connection here sends it a burst of odd sizes, large and small.
// Every other one has a socket buffer so small that writes come up short.
func TestTrailersStayWhole(t *testing.T) {
	const messages, largest = 24, 20000
	count := 200
	if testing.Short() {
		count = 10
	}
	data := noise(largest + messages)
	cfg := verbs.ConnConfig{Raw: true, Receives: messages, MaxMessage: largest}
	for _, sender := range []stack{onEmulator, onPortable} {
		t.Run(sender.name, func(t *testing.T) {
			cramped := sender
			cramped.cfg.Emul.SocketBuffer = 16 << 10
			providers := []verbs.Provider{sender.open(t), cramped.open(t)}
			ln, _ := onDevice.listen(t)
			var transfers sync.WaitGroup
			defer transfers.Wait()
			running := make(chan struct{}, 8)
			for i := range count {
				running <- struct{}{}
				var c, s *verbs.Conn
				require.NoError(t, both(testContext(t), func(ctx context.Context) (err error) {
					c, err = verbs.Dial(ctx, providers[i%2], ln.Addr().String(), cfg)
					return err
				}, func(ctx context.Context) (err error) {
					s, err = verbs.Accept(ctx, ln, cfg)
					return err
				}))
				require.True(t, c.Endpoint.Info().MPA.CRC)
				random, ctx := rand.New(rand.NewPCG(uint64(i), 0)), testContext(t)
				transfers.Go(func() {
					defer func() { <-running }()
					var parts [][]byte
					for k := range messages {
						parts = append(parts, data[k:][:1+random.IntN([]int{200, 3000, largest}[k%3])])
					}
					assert.NoError(t, burst(ctx, c, s, data, parts), "connection %d", i)
					_, _ = c.Close(), s.Close() // whether all arrived is known
				})
			}
		})
	}
}

// burst posts all the parts of data at once, and checks that they arrive.
func burst(ctx context.Context, from, to *verbs.Conn, data []byte, parts [][]byte) error {
	mr, err := from.PD.Register(data, 0)
	if err != nil {
		return err
	}
	defer mr.Close()
	var wrs []verbs.SendWR
	for _, part := range parts {
		wrs = append(wrs, verbs.SendWR{SGL: []verbs.SGE{{Buf: part, LKey: mr.LKey()}}})
	}
	if _, err := from.QP.PostSend(wrs); err != nil {
		return err
	}
	for i, part := range parts {
		if err := expect(ctx, to, part); err != nil {
			<-from.Endpoint.Done()
			return fmt.Errorf("message %d: %w; the sender: %w", i, err, from.Endpoint.Err())
		}
	}
	return nil
}
