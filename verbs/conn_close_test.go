package verbs_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

// siw resets the connection if an answer reaches it as it closes.
func TestOnlyTheFinalMessageExcusesAReset(t *testing.T) {
	for final, want := range map[bool]error{true: verbs.ErrDisconnected, false: verbs.ErrConnectionLost} {
		bubble(t, fmt.Sprint("final=", final), func(t *testing.T) {
			const count = 3
			p := emultest.NewPair(t, emultest.PairConfig{Client: faulty(t, fmt.Sprint("cut:", count+2))})
			_, err := sendAll(t.Context(), p.Client, count)
			require.NoError(t, err)
			kind := byte(1) // a marker
			if final {
				kind = 3
			}
			require.NoError(t, p.Client.Send(t.Context(), controlFor(p.Server, kind)))
			synctest.Wait()
			_ = p.Client.Send(t.Context(), nil) // the fault cuts the connection here
			<-p.Server.Endpoint.Done()
			require.ErrorIs(t, p.Server.Endpoint.Err(), verbs.ErrConnectionLost)

			got, err := recvAll(t, p.Server, count+1, 0)
			assert.Equal(t, count, got)
			assert.ErrorIs(t, err, want)
			if !final {
				assert.NotErrorIs(t, err, verbs.ErrDisconnected)
			}
		})
	}
}

func TestCloseSendsTheFinalMessageWhileAnAnswerIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server, err := forged(t, offer+"\x00\x01\x01Ciwfc")
		require.NoError(t, err)
		_, err = sendAll(t.Context(), server, 2)
		require.NoError(t, err)
		// This leaves Close nothing to confirm.
		source, err := client.Alloc(1, verbs.RemoteRead)
		require.NoError(t, err)
		sink, err := server.Alloc(1, verbs.LocalWrite|verbs.RemoteWrite)
		require.NoError(t, err)
		require.NoError(t, server.Do(t.Context(), verbs.SendWR{
			Op: verbs.OpRead, SGL: []verbs.SGE{{Buf: sink.Bytes(), LKey: sink.LKey()}}, Remote: source.Remote(),
		}))
		require.NoError(t, server.Close())
		for _, want := range []string{"0", "TOKEN...\x01\x00\x00\x00\x00\x00\x00\x00", "1", "TOKEN...\x03\x00\x00\x00\x00\x00\x00\x00"} {
			got, err := client.Recv(t.Context())
			require.NoError(t, err)
			assert.Equal(t, want, string(got))
		}
	})
}
