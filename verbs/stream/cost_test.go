package stream_test

import (
	"io"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
)

// onEachTransport runs a test over TCP, and without strict mode, which has costs of its own.
func onEachTransport(t *testing.T, test func(*testing.T, *rig)) {
	for name, portable := range map[string]bool{"default": false, "portable": true} {
		t.Run(name, func(t *testing.T) {
			end := emultest.Config{TCP: true, Lax: true, Emul: emul.Config{Portable: portable}}
			test(t, newRig(t, rigConfig{client: end, server: end}))
		})
	}
}

func TestReadAndWriteDoNotAllocate(t *testing.T) {
	onEachTransport(t, func(t *testing.T, r *rig) {
		client, server := r.pair()
		echoed := start(func() error {
			_, err := io.CopyBuffer(server, server, make([]byte, 32<<10))
			return err
		})
		for _, n := range []int{64, 1000, 200_000} {
			buf := make([]byte, n)
			var err error
			trip := func() {
				if err == nil {
					err = client.SetDeadline(time.Now().Add(time.Hour))
				}
				if err == nil {
					_, err = client.Write(buf)
				}
				if err == nil {
					_, err = io.ReadFull(client, buf)
				}
			}
			assert.Zero(t, testing.AllocsPerRun(200, trip), "%d bytes", n)
			require.NoError(t, err)
		}
		require.NoError(t, client.CloseWrite())
		require.NoError(t, <-echoed)
	})
}

func TestIdleMemory(t *testing.T) {
	live := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc + m.StackInuse)
	}
	onEachTransport(t, func(t *testing.T, r *rig) {
		data := noise(100_000, 1)
		connect := func(pairs int) {
			for range pairs {
				client, server := r.pair()
				write(t, client, data)
				expect(t, server, data)
				write(t, server, data)
				expect(t, client, data)
			}
		}
		connect(10) // fills the providers' pools
		const pairs = 80
		before := live()
		connect(pairs)
		each := (live() - before) / (2 * pairs)
		t.Logf("%d KiB for each end", each>>10)
		assert.LessOrEqual(t, each, int64(256<<10))
	})
}
