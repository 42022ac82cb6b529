package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/errkind"
	"github.com/goiwarp/iwarp/internal/capacity"
	"github.com/goiwarp/iwarp/verbs"
)

// The limits of a ping-pong.
const (
	MaxPingPongSize  = 1 << 30
	MaxPingPongBurst = 1 << 14
)

// maxPingPongInline is the longest message that the C program sends inline.
const maxPingPongInline = 64

// PingPongConfig configures one end of a Send/Receive ping-pong. The two ends
// must agree on Size, Burst, ClientFirst and Verify.
type PingPongConfig struct {
	// Size is the bytes in a message. Zero is a real zero-length Send.
	Size int
	// Burst is how many messages each end sends in its turn. Zero means 1.
	Burst int
	// Duration is how long to run. Zero means until the context ends or the peer
	// leaves.
	Duration time.Duration
	// Poll spins on the CQ, where the default is to wait on it.
	Poll bool
	// Inline sends messages of up to 64 bytes inline.
	Inline bool
	// ClientFirst gives the first turn to the client, and not to the server.
	ClientFirst bool
	// Verify checks every payload. The C program cannot be its peer.
	Verify bool

	// OnConnect, if set, is told the private data of both ends.
	OnConnect func(local, remote PingPongAddress)
	// OnEnd, if set, is called when the exchange is over, before the peer is told
	// and the connection is closed.
	OnEnd func()
}

// A PingPongResult is what one end measured.
//
// Timing starts when the first burst has arrived, so it leaves out connection
// setup. Iterations and MessagesPerSecond count this end's Sends whose answer
// came, BytesPerSecond counts both directions, and Latency is half the round
// trip of a whole burst.
type PingPongResult struct {
	Result
	// Device is the name of the device that ran.
	Device string
	// Transport is that device's.
	Transport verbs.Transport
	// Info is what the connection negotiated.
	Info verbs.ConnInfo
	// These count work requests over the whole connection.
	SendsPosted, SendsCompleted, Received int64
	// Early is set if the context or the peer ended the run before its Duration.
	Early bool
}

// PingPong connects to a ping-pong server at a "host:port" address, and runs
// until cfg.Duration is over, ctx ends or the server takes its leave. None of
// those is an error. If the run fails, the result has what was measured before.
func PingPong(ctx context.Context, p verbs.Provider, address string, route verbs.ResolveConfig, cfg PingPongConfig) (res PingPongResult, err error) {
	if err := cfg.resolve(); err != nil {
		return res, err
	}
	release, err := cfg.reserveMemory()
	if err != nil {
		return res, err
	}
	defer release()
	ep, err := p.Resolve(ctx, address, route)
	if err != nil {
		return res, err
	}
	pp := &pingPong{cfg: cfg, client: true, ep: ep}
	defer func() { err = errors.Join(err, pp.close()) }()
	if err := pp.build(); err != nil {
		return res, err
	}
	peer, err := ep.Connect(ctx, pp.params())
	if reject := (*verbs.RejectError)(nil); errors.As(err, &reject) {
		if theirs, bad := parseHello(reject.Peer.PrivateData); bad == nil && theirs.ours {
			if differ := pp.checkHello(reject.Peer); differ != nil {
				return res, differ
			}
		}
	}
	if err != nil {
		return res, err
	}
	if err := pp.checkHello(peer); err != nil {
		return res, err
	}
	release()
	return pp.run(ctx)
}

// ServePingPong takes one client from ln and answers it, as [PingPong] describes.
// It is no error for the client to leave.
func ServePingPong(ctx context.Context, ln verbs.Listener, cfg PingPongConfig) (res PingPongResult, err error) {
	if err := cfg.resolve(); err != nil {
		return res, err
	}
	release, err := cfg.reserveMemory()
	if err != nil {
		return res, err
	}
	defer release()
	ep, err := ln.Next(ctx)
	if err != nil {
		return res, err
	}
	pp := &pingPong{cfg: cfg, ep: ep}
	defer func() { err = errors.Join(err, pp.close()) }()
	if err := pp.build(); err != nil {
		return res, err
	}
	if err := pp.checkHello(ep.Peer()); err != nil {
		reason := []byte("this is a ping-pong server; run the same test at both ends")
		if pp.peer.ours {
			reason = pp.hello().bytes() // so that the client can name the difference too
		}
		_ = ep.Reject(reason) // err is the cause either way
		return res, err
	}
	if err := ep.Accept(pp.params()); err != nil {
		return res, err
	}
	release()
	return pp.run(ctx)
}

// Check reports what is wrong with the settings, as running them would. The
// error matches [verbs.ErrInvalid].
func (cfg PingPongConfig) Check() error { return cfg.resolve() }

// resolve checks the settings and fills in the defaults.
func (cfg *PingPongConfig) resolve() error {
	const maxVerified = 1 << 29
	if cfg.Burst == 0 {
		cfg.Burst = 1
	}
	switch {
	case cfg.Size < 0 || cfg.Size > MaxPingPongSize:
		return errkind.Invalid(fmt.Errorf("the size is %d, and must be from 0 to %d", cfg.Size, MaxPingPongSize))
	case cfg.Burst < 0 || cfg.Burst > MaxPingPongBurst:
		return errkind.Invalid(fmt.Errorf("the burst is %d, and must be from 1 to %d", cfg.Burst, MaxPingPongBurst))
	case cfg.Duration < 0:
		return errkind.Invalid(errors.New("the duration is negative"))
	case cfg.Verify && cfg.Size > maxVerified/cfg.Burst:
		return errkind.Invalid(fmt.Errorf("with --verify, the size (-s) times the burst (-t) can be at most %d bytes", maxVerified))
	}
	return nil
}

// receivesShare reports whether all receives use one buffer.
func (cfg *PingPongConfig) receivesShare() bool {
	const maxUnshared = 64 << 20
	return !cfg.Verify && cfg.Size > maxUnshared/(2*cfg.Burst)
}

func (cfg *PingPongConfig) reserveMemory() (release func(), err error) {
	sends, receives := 1, 2*cfg.Burst
	if cfg.Verify {
		sends = cfg.Burst
	}
	if cfg.receivesShare() {
		receives = 1
	}
	return capacity.ReserveMemory("the test, at this size (-s) and burst (-t),", int64(sends+receives)*int64(cfg.Size))
}

// A pingPong is one end of the exchange.
type pingPong struct {
	cfg    PingPongConfig
	client bool
	peer   hello

	ep  verbs.Endpoint
	pd  verbs.PD
	cq  verbs.CQ
	qp  verbs.QP
	mrs []verbs.MR
	// The protocol has no end marker, so a peer that is killed looks like one that
	// has finished. Between two of our ends, the one that finishes Writes to the
	// first byte of the other's endMark region.
	endMark verbs.MR

	sends []verbs.SendWR
	// Two bursts of receives are posted, so that each can be replaced after our
	// answer has left, while the peer is busy with it.
	recvs []verbs.RecvWR
	wcs   []verbs.Completion

	posted, completed, received int64
	expected                    int64 // what received is once the peer's turn is over
}

func (pp *pingPong) build() (err error) {
	dev, size, burst := pp.ep.Device(), pp.cfg.Size, pp.cfg.Burst
	if limit := dev.Attr().Limits.MaxMessage; int64(size) > limit {
		return errkind.Invalid(fmt.Errorf("the size is %d, but the device's limit is %d", size, limit))
	}
	if pp.pd, err = dev.AllocPD(); err != nil {
		return err
	}
	qpConfig := verbs.QPConfig{SendDepth: burst + 1, RecvDepth: 2 * burst} // one more to mark the end
	if pp.cq, err = dev.CreateCQ(verbs.CQConfig{Depth: qpConfig.SendDepth + qpConfig.RecvDepth}); err != nil {
		return err
	}
	qpConfig.SendCQ = pp.cq
	var flags verbs.SendFlags
	if pp.cfg.Inline && size <= maxPingPongInline {
		flags, qpConfig.MaxInline = verbs.Inline, size
	}
	if pp.qp, err = pp.ep.CreateQP(pp.pd, qpConfig); err != nil {
		return err
	}
	if pp.endMark, err = pp.alloc(8, verbs.LocalWrite|verbs.RemoteWrite); err != nil {
		return err
	}
	out, err := pp.buffers(burst, size, !pp.cfg.Verify, 0)
	if err != nil {
		return err
	}
	in, err := pp.buffers(2*burst, max(size, 1), pp.cfg.receivesShare(), verbs.LocalWrite)
	if err != nil {
		return err
	}
	for i := range out {
		wr := verbs.SendWR{Flags: flags}
		if size > 0 {
			wr.SGL = out[i : i+1]
		}
		pp.sends = append(pp.sends, wr)
	}
	for i := range in {
		pp.recvs = append(pp.recvs, verbs.RecvWR{ID: uint64(i), SGL: in[i : i+1]})
	}
	pp.wcs = make([]verbs.Completion, min(2*burst, 64))
	_, err = pp.qp.PostRecv(pp.recvs)
	return err
}

func (pp *pingPong) alloc(size int, access verbs.Access) (verbs.MR, error) {
	mr, err := pp.pd.Alloc(size, access)
	if err == nil {
		pp.mrs = append(pp.mrs, mr)
	}
	return mr, err
}

// buffers makes n buffers of one region. Shared ones are all the same memory.
func (pp *pingPong) buffers(n, size int, shared bool, access verbs.Access) ([]verbs.SGE, error) {
	stride := size
	if shared {
		stride = 0
	}
	mr, err := pp.alloc(max((n-1)*stride+size, 1), access)
	if err != nil {
		return nil, err
	}
	// Untouched pages would all be the system's one page of zeros, which is faster
	// to send than any real data.
	memory := mr.Bytes()
	for i := 0; i < len(memory); i += 4096 {
		memory[i] = 1
	}
	sges := make([]verbs.SGE, n)
	for i := range sges {
		sges[i] = verbs.SGE{Buf: memory[i*stride:][:size], LKey: mr.LKey()}
	}
	return sges, nil
}

func (pp *pingPong) close() error {
	errs := []error{pp.ep.Close()}
	if pp.cq != nil {
		errs = append(errs, pp.cq.Close())
	}
	for _, mr := range pp.mrs {
		errs = append(errs, mr.Close())
	}
	if pp.pd != nil {
		errs = append(errs, pp.pd.Close())
	}
	return errors.Join(errs...)
}
