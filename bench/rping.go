package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/goiwarp/iwarp/bench/internal/errkind"
	"github.com/goiwarp/iwarp/verbs"
)

// The sizes that rping allows.
const (
	MinRPingSize     = 26
	DefaultRPingSize = 64
	MaxRPingSize     = 65535
)

// RPingConfig configures one end of the protocol of librdmacm's rping. In each
// round the server Reads a buffer of the client's and Writes it back to another.
type RPingConfig struct {
	// Size is the bytes in a ping, and for a server the most that it takes. Zero
	// means DefaultRPingSize.
	Size int
	// Count is how many rounds a client runs. Zero means until the context ends.
	Count int
	// Validate makes a client compare what came back with what it offered.
	Validate bool
	// Persistent makes a server take any number of clients, concurrently, until
	// the context ends.
	Persistent bool

	// OnPing, if set, is given each round's data up to its NUL. The slice is valid
	// only during the call. A server never makes two calls, of either function, at
	// the same time.
	OnPing func(data []byte)
	// OnLeave, if set, is told when a client of a Persistent server has gone, and
	// why if it failed.
	OnLeave func(client netip.AddrPort, rounds int, err error)
}

// Check reports what is wrong with the settings, as running them would. The
// error matches [verbs.ErrInvalid].
func (cfg RPingConfig) Check() error { return cfg.resolve() }

func (cfg *RPingConfig) resolve() error {
	if cfg.Size == 0 {
		cfg.Size = DefaultRPingSize
	}
	switch {
	case cfg.Size < MinRPingSize || cfg.Size > MaxRPingSize:
		return errkind.Invalid(fmt.Errorf("the size is %d, and must be from %d to %d", cfg.Size, MinRPingSize, MaxRPingSize))
	case cfg.Count < 0:
		return errkind.Invalid(errors.New("the count is negative"))
	}
	return nil
}

// Every Send of rping is this long: address, rkey and size, big-endian.
const descriptorLength = 16

// rpingConn takes longer messages than are legal, to be able to say how long.
var rpingConn = verbs.ConnConfig{Receives: 2, MaxMessage: 256, Raw: true}

func descriptor(mr verbs.MR) []byte {
	b := binary.BigEndian.AppendUint64(nil, uint64(mr.Remote().Addr))
	b = binary.BigEndian.AppendUint32(b, uint32(mr.Remote().RKey))
	return binary.BigEndian.AppendUint32(b, uint32(len(mr.Bytes())))
}

func receiveDescriptor(ctx context.Context, c *verbs.Conn) (at verbs.Remote, size int64, err error) {
	b, err := c.Recv(ctx)
	if err != nil {
		return at, 0, err
	}
	if len(b) != descriptorLength {
		return at, 0, fmt.Errorf("the peer is not rping: it sent %d bytes, not %d", len(b), descriptorLength)
	}
	at = verbs.Remote{Addr: verbs.Addr(binary.BigEndian.Uint64(b)), RKey: verbs.RKey(binary.BigEndian.Uint32(b[8:]))}
	return at, int64(binary.BigEndian.Uint32(b[12:])), nil
}

// fillPing writes the data of round n.
func fillPing(buf []byte, n int) {
	const first, letters = 'A', 'z' - 'A' + 1
	head := copy(buf, fmt.Sprintf("rdma-ping-%d: ", n))
	for i := range buf[head:] {
		buf[head+i] = byte(first + (n%letters+i)%letters)
	}
	buf[len(buf)-1] = 0
}

func beforeNUL(buf []byte) []byte {
	text, _, _ := bytes.Cut(buf, []byte{0})
	return text
}

// roundError names the round that err ended.
func roundError(n int, err error) error {
	if errkind.PeerGone(err) {
		return fmt.Errorf("the peer died or gave up in round %d (%w)", n, err)
	}
	return fmt.Errorf("round %d: %w", n, err)
}

// RPing connects to an rping server at a "host:port" address, and returns how
// many rounds it finished. The end of ctx, once connected, is no error.
func RPing(ctx context.Context, p verbs.Provider, address string, route verbs.ResolveConfig, cfg RPingConfig) (rounds int, err error) {
	if err := cfg.resolve(); err != nil {
		return 0, err
	}
	dial := rpingConn
	dial.Resolve, dial.Params = route, verbs.ConnParams{IRD: 1, ORD: 1}
	c, err := verbs.Dial(ctx, p, address, dial)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	source, err := c.Alloc(cfg.Size, verbs.RemoteRead)
	if err != nil {
		return 0, err
	}
	sink, err := c.Alloc(cfg.Size, verbs.LocalWrite|verbs.RemoteWrite)
	if err != nil {
		return 0, err
	}

	graceCtx, cancel := withGrace(ctx)
	defer cancel()
	for ; ctx.Err() == nil && (cfg.Count == 0 || rounds < cfg.Count); rounds++ {
		if err := ping(graceCtx, c, source, sink, rounds, cfg); err != nil {
			switch {
			case ctx.Err() != nil && errors.Is(err, context.Canceled):
				return rounds, nil
			case rounds == 0 && cfg.Size > MinRPingSize && c.QP.Err() != nil:
				return 0, fmt.Errorf("%w; is the server's -S at least %d?", roundError(0, err), cfg.Size)
			}
			return rounds, roundError(rounds, err)
		}
	}
	return rounds, nil
}

// ping is the client's part of round n.
func ping(ctx context.Context, c *verbs.Conn, source, sink verbs.MR, n int, cfg RPingConfig) error {
	fillPing(source.Bytes(), n)
	clear(sink.Bytes())
	for _, mr := range []verbs.MR{source, sink} {
		if err := c.Send(ctx, descriptor(mr)); err != nil {
			return err
		}
		if _, _, err := receiveDescriptor(ctx, c); err != nil {
			return err
		}
	}
	if cfg.Validate {
		for i, want := range source.Bytes() {
			if got := sink.Bytes()[i]; got != want {
				return fmt.Errorf("data mismatch: byte %d came back as %#02x, not %#02x", i, got, want)
			}
		}
	}
	if cfg.OnPing != nil {
		cfg.OnPing(beforeNUL(sink.Bytes()))
	}
	return nil
}

// ServeRPing answers one client from ln until it leaves or ctx ends, and returns
// how many rounds it served. With cfg.Persistent it answers them all, and fails
// only if the listener does.
func ServeRPing(ctx context.Context, ln verbs.Listener, cfg RPingConfig) (rounds int, err error) {
	if err := cfg.resolve(); err != nil {
		return 0, err
	}
	if !cfg.Persistent {
		return servePings(ctx, ln, cfg)
	}

	var mu sync.Mutex // guards rounds and the callbacks
	if onPing := cfg.OnPing; onPing != nil {
		cfg.OnPing = func(data []byte) {
			mu.Lock()
			defer mu.Unlock()
			onPing(data)
		}
	}
	var clients sync.WaitGroup
	serving, cancel := context.WithCancel(ctx)
	for {
		var ep verbs.PassiveEndpoint
		if ep, err = ln.Next(ctx); err != nil {
			break
		}
		clients.Go(func() {
			client := ep.RemoteAddr()
			n, err := servePings(serving, oneRequest{ln, ep}, cfg)
			mu.Lock()
			defer mu.Unlock()
			rounds += n
			if cfg.OnLeave != nil {
				cfg.OnLeave(client, n, err)
			}
		})
	}
	cancel()
	clients.Wait()
	if ctx.Err() != nil {
		err = nil
	}
	return rounds, err
}

// oneRequest hands verbs.Accept a request that has been taken already.
type oneRequest struct {
	verbs.Listener
	ep verbs.PassiveEndpoint
}

func (r oneRequest) Next(context.Context) (verbs.PassiveEndpoint, error) { return r.ep, nil }

func servePings(ctx context.Context, ln verbs.Listener, cfg RPingConfig) (rounds int, err error) {
	c, err := verbs.Accept(ctx, ln, rpingConn)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	// On iWARP the sink of a Read needs RemoteWrite.
	mr, err := c.Alloc(cfg.Size, verbs.LocalWrite|verbs.RemoteWrite)
	if err != nil {
		return 0, err
	}
	for ; ctx.Err() == nil; rounds++ {
		source, size, err := receiveDescriptor(ctx, c)
		if errors.Is(err, verbs.ErrDisconnected) {
			break
		}
		if err == nil {
			err = pong(ctx, c, mr, source, size, cfg)
		}
		if err != nil {
			if ctx.Err() != nil {
				break
			}
			return rounds, roundError(rounds, err)
		}
	}
	return rounds, nil
}

// pong is the server's part of a round, once the client has named its source.
func pong(ctx context.Context, c *verbs.Conn, mr verbs.MR, source verbs.Remote, size int64, cfg RPingConfig) error {
	if size > int64(cfg.Size) {
		return fmt.Errorf("the peer's size is larger than ours, %d bytes against %d; raise the server's -S", size, cfg.Size)
	}
	data := []verbs.SGE{{Buf: mr.Bytes()[:size], LKey: mr.LKey()}}
	if err := c.Do(ctx, verbs.SendWR{Op: verbs.OpRead, SGL: data, Remote: source}); err != nil {
		return err
	}
	text := beforeNUL(data[0].Buf)
	if cfg.OnPing != nil {
		cfg.OnPing(text)
	}
	var goAhead [descriptorLength]byte
	if err := c.Send(ctx, goAhead[:]); err != nil {
		return err
	}
	sink, room, err := receiveDescriptor(ctx, c)
	if err != nil {
		return err
	}
	length := min(int64(len(text))+1, size)
	if length > room {
		return fmt.Errorf("the peer offers %d bytes for a ping of %d", room, length)
	}
	data[0].Buf = data[0].Buf[:length]
	if err := c.Do(ctx, verbs.SendWR{Op: verbs.OpWrite, SGL: data, Remote: sink}); err != nil {
		return err
	}
	// An adapter may flush this Send if the client, having got it, is quick to leave.
	if err := c.Send(ctx, goAhead[:]); !errors.Is(err, verbs.ErrDisconnected) {
		return err
	}
	return nil
}
