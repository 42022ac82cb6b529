package control

import (
	"context"
	"encoding/hex"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

// A scripted peer gives its messages in turn, and keeps what it is sent.
type scripted struct{ says, heard []string }

func (s *scripted) Send(_ context.Context, msg []byte) error {
	s.heard = append(s.heard, string(msg))
	return nil
}

func (s *scripted) Recv(context.Context, int) ([]byte, error) {
	if len(s.says) == 0 {
		return nil, io.EOF
	}
	msg := s.says[0]
	s.says = s.says[1:]
	return []byte(msg), nil
}

func padded(text string, size int) string { return text + strings.Repeat("\x00", size-len(text)) }

func perftest(version string, more ...string) *scripted {
	return &scripted{says: append([]string{padded(version, 16), "\x00\x00\x20\x00", "\x00\x00\x00\x20", "3\x00"}, more...)}
}

func TestGreetPerftest(t *testing.T) {
	peer := perftest("6.06")
	c, err := Greet(t.Context(), peer, true, AnyMTU)
	require.NoError(t, err)
	assert.Equal(t, []string{"6.06\x00\x00\x00\x00iwarp/1\x00", "\x00\x00\x10\x00", "\x00\x00\x00\x40", "3\x00"}, peer.heard)
	assert.True(t, c.Stock)
	assert.Equal(t, []int{8192, 64}, []int{c.Cycle, c.Line}, "the larger wins")

	c, err = Greet(t.Context(), &scripted{says: peer.heard}, false, AnyMTU)
	require.NoError(t, err)
	assert.False(t, c.Stock)
}

func TestGreetRefuses(t *testing.T) {
	for want, says := range map[string][]string{
		`its version as "5.60"`:              {padded("5.60", 16)},
		`its version as "NaN"`:               {padded("NaN", 16)},
		`its version as "\x1b[2J"`:           {padded("\x1b[2J", 16)},
		"it sent 4 bytes where 16 were due":  {"6.06"},
		"a cycle buffer of 4294967295 bytes": {padded("6.06", 16), "\xff\xff\xff\xff"},
		"a cache line of 65536 bytes":        {padded("6.06", 16), "\x00\x00\x00\x00", "\x00\x01\x00\x00"},
	} {
		_, err := Greet(t.Context(), &scripted{says: says}, false, AnyMTU)
		assert.ErrorContains(t, err, want)
	}
}

func TestPlace(t *testing.T) {
	const layout = "00000000000000000000000000000000" + "0102030400000000" + "1112131415161718"
	head, err := hex.DecodeString(layout)
	require.NoError(t, err)
	place := verbs.Remote{RKey: 0x01020304, Addr: 0x1112131415161718}
	for version, size := range map[string]int{"6.06": 56, "6.28": 56, "6.29": 64} {
		peer := perftest(version, padded(string(head), size))
		c, err := Greet(t.Context(), peer, true, AnyMTU)
		require.NoError(t, err)
		theirs, err := c.Place(t.Context(), place)
		require.NoError(t, err)
		assert.Equal(t, place, theirs)
		assert.Equal(t, padded(string(head), size), peer.heard[4], version)
	}
}

func TestReport(t *testing.T) {
	words := []string{
		"\x00\x00\x00\x00\x00\x01\x00\x00", "\x00\x00\x00\x00\x00\x00\x00\x05",
		padded("\x40\x00", 8), padded("\x3f\xf0", 8), padded("\x3f\xe0", 8),
	}
	row, peer := Row{Size: 65536, Messages: 5, Peak: 2, Average: 1, Rate: 0.5}, &scripted{says: words}
	theirs, err := (&Channel{link: peer}).Report(t.Context(), row)
	require.NoError(t, err)
	assert.Equal(t, row, theirs)
	assert.Equal(t, words, peer.heard)
	assert.True(t, row.Valid())
	for _, junk := range []Row{{Peak: math.NaN()}, {Average: -1}, {Rate: math.Inf(1)}, {Size: 1 << 40}, {Messages: 1 << 63}} {
		assert.False(t, junk.Valid(), junk)
	}
}

func TestSwap(t *testing.T) {
	long := strings.Repeat("x", MaxMessage)
	peer := &scripted{says: []string{"\x00\x00\x00\x00\x00\x00\x10\x02", `"` + long[1:], `x"`}}
	var theirs string
	require.NoError(t, (&Channel{link: peer}).Swap(t.Context(), 7, &theirs))
	assert.Equal(t, long, theirs)
	assert.Equal(t, []string{"\x00\x00\x00\x00\x00\x00\x00\x01", padded("7", MaxMessage), "\x00\x00"}, peer.heard)

	for _, says := range [][]string{{"\xff\xff\xff\xff\xff\xff\xff\xff"}, {"\x00\x00\x00\x00\x00\x00\x00\x01", "{"}} {
		assert.ErrorIs(t, (&Channel{link: &scripted{says: says}}).Swap(t.Context(), 7, &theirs), ErrOutOfStep)
	}
}

// perftest reads just 59 bytes, or with a GID 108.
func TestAddressText(t *testing.T) {
	const head = "0007:0010:0001a2:00beef:01020304:1112131415161718:"
	a := Address{
		Memory: verbs.Remote{RKey: 0x01020304, Addr: 0x1112131415161718}, Reads: 16,
		QP: verbs.QPAddr{LID: 7, Num: 0x1a2, PSN: 0xbeef},
	}
	short := a.text(false)
	assert.Equal(t, padded(head+"00000000", 59), string(short))
	got, err := parseAddress(short, false)
	require.NoError(t, err)
	assert.Equal(t, a, got)

	require.NoError(t, a.QP.GID.UnmarshalText([]byte("10.0.0.255")))
	long := a.text(true)
	assert.Equal(t, padded(head+strings.Repeat("00:", 10)+"ff:ff:0a:00:00:ff:00000000:", 108), string(long))
	got, err = parseAddress(long, true)
	require.NoError(t, err)
	assert.Equal(t, a, got)

	_, err = parseAddress(long[:59], false)
	assert.ErrorContains(t, err, "it gave a GID (-x)")
	for _, junk := range []string{"", "\x1b[2J", string(short), strings.Replace(string(long), "0001a2", "10001a2", 1)} {
		_, err = parseAddress([]byte(junk), true)
		require.ErrorIs(t, err, ErrOutOfStep, junk)
		assert.NotContains(t, err.Error(), "\x1b")
	}
}

func TestSocket(t *testing.T) {
	receive := func(says string) *Socket {
		near, far := net.Pipe()
		s := NewSocket(near)
		t.Cleanup(s.Close)
		for piece := range slices.Chunk([]byte(says), 3) {
			_, err := far.Write(piece)
			require.NoError(t, err)
		}
		require.NoError(t, far.Close())
		<-s.Done()
		return s
	}
	s := receive("twomessages")
	for _, want := range []string{"two", "message"} {
		msg, err := s.Recv(t.Context(), len(want))
		require.NoError(t, err)
		assert.Equal(t, want, string(msg))
	}
	_, err := s.Recv(t.Context(), 2)
	assert.ErrorIs(t, err, verbs.ErrDisconnected)
	assert.ErrorIs(t, receive(strings.Repeat("x", 2*MaxMessage+1)).Err(), ErrOutOfStep)
}
