package stream_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/stream"
)

var seeds = flag.Int("seeds", 300, "how many seeds TestNoByteIsLostOrRepeated runs")

// A direction is what one side wrote and the other read.
type direction struct {
	data              []byte
	written           int
	got               []byte
	writeErr, readErr error
}

// size is spread over the orders of magnitude up to limit.
func size(rng *rand.Rand, limit int) int { return 1 + rng.IntN(max(limit>>rng.IntN(12), 1)) }

// dawdle sometimes pauses, and sometimes sets a deadline that the next call may miss.
func dawdle(rng *rand.Rand, setDeadline func(time.Time) error) {
	if rng.IntN(20) == 0 {
		time.Sleep(time.Duration(rng.IntN(50)) * time.Millisecond)
	}
	var deadline time.Time
	if rng.IntN(5) == 0 {
		deadline = time.Now().Add(time.Duration(rng.IntN(20)-2) * time.Millisecond)
	}
	_ = setDeadline(deadline) // on a closed connection, the call that follows fails too
}

func (d *direction) write(c *stream.Conn, rng *rand.Rand) {
	for limit := size(rng, 1<<17) + len(d.data)/100; d.written < len(d.data); {
		dawdle(rng, c.SetWriteDeadline)
		rest := d.data[d.written:]
		n, err := c.Write(rest[:min(len(rest), size(rng, limit))])
		if d.written += n; err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			d.writeErr = err
			return
		}
	}
	d.writeErr = c.CloseWrite()
}

func (d *direction) read(c *stream.Conn, rng *rand.Rand) {
	buf := make([]byte, size(rng, 1<<17)+len(d.data)/100)
	for d.readErr == nil || errors.Is(d.readErr, os.ErrDeadlineExceeded) {
		dawdle(rng, c.SetReadDeadline)
		var n int
		n, d.readErr = c.Read(buf[:size(rng, len(buf))])
		d.got = append(d.got, buf[:n]...)
	}
}

// A seed fixes the windows, the profile or fabric, the sizes, the pauses and the faults.
func TestNoByteIsLostOrRepeated(t *testing.T) {
	harmless := []string{"delay:3ms", "bandwidth:2M", "stall:2-100:300ms", "stall-byte:200-9000:2s"}
	fatal := []string{
		"cut:2-150", "cut-byte:200-60000", "corrupt:2-150", "post:2-150", "post-recv:43-150", "completion:2-100",
		"receive:2-100", "overrun:2-150", "device:2-150",
	}
	var whole, cut int
	for seed := range uint64(*seeds) {
		bubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			profiles := emultest.Profiles()
			profile, doomed := profiles[rng.IntN(len(profiles))], rng.IntN(2) == 0
			var fabric verbs.Transport
			fatal := fatal
			if seed%4 > 1 {
				profile, fabric = "", []verbs.Transport{verbs.RoCE, verbs.InfiniBand}[seed%2]
				fatal = append(slices.Clip(fatal), "rnr:2-100") // a stream has credits, and allows no retry
			}
			var ends [2]emultest.Config
			for i := range ends {
				specs := []string{harmless[rng.IntN(len(harmless))]}[:rng.IntN(2)]
				if doomed && rng.IntN(3) > 0 {
					specs = append(specs, fatal[rng.IntN(len(fatal))])
				}
				ends[i] = faulty(t, specs...)
				ends[i].Profile, ends[i].Seed, ends[i].OptionalFaults = profile, seed, true
				ends[i].Emul.CRC, ends[i].Emul.Fabric = emul.CRCOn, fabric
			}
			window := func() stream.Config { return stream.Config{Window: stream.MinWindow + size(rng, 1<<17) - 1} }
			client, server := newRig(t, rigConfig{client: ends[0], server: ends[1], dial: window(), listen: window()}).pair()

			var ways [2]direction
			var closeErrs [2]error
			var sides sync.WaitGroup
			for i := range ways {
				ways[i].data = noise(size(rng, 1<<18)*rng.IntN(4), byte(i))
			}
			for i, c := range []*stream.Conn{client, server} {
				sides.Go(func() {
					var calls sync.WaitGroup
					calls.Go(func() { ways[i].write(c, rand.New(rand.NewPCG(seed, uint64(1+i)))) })
					calls.Go(func() { ways[1-i].read(c, rand.New(rand.NewPCG(seed, uint64(3+i)))) })
					calls.Wait()
					closeErrs[i] = c.Close()
				})
			}
			sides.Wait()
			time.Sleep(time.Minute) // for a Close that lingers

			for i, d := range ways {
				assert.True(t, bytes.HasPrefix(d.data[:d.written], d.got), "way %d: %d bytes read are not the first of %d written", i, len(d.got), d.written)
				if errors.Is(d.readErr, io.EOF) {
					whole++
					assert.Equal(t, len(d.data), len(d.got), "way %d: a clean EOF", i)
				} else {
					cut++
					assert.True(t, doomed, "way %d: %v", i, d.readErr)
				}
				if !doomed {
					assert.NoError(t, errors.Join(d.writeErr, closeErrs[i]))
				}
			}
		})
	}
	t.Logf("%d directions were whole and %d cut", whole, cut)
	if whole+cut >= 100 {
		assert.Positive(t, min(whole, cut), "the seeds must give both outcomes")
	}
}
