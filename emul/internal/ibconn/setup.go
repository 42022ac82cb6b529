package ibconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/verbs"
)

// Frame is an MPA Request that carries a setup of this device, and then rest.
func (d *Device) Frame(s ib.Setup, rest []byte) mpa.Frame {
	s.Device, s.InfiniBand = d.id, d.cfg.Fabric == verbs.InfiniBand
	return mpa.Frame{Revision: ib.Revision, CRC: d.cfg.CRC, PrivateData: s.Append(nil, rest)}
}

// RefuseMismatch rejects and drops a Request that is not of the fabric or, on RoCE and
// InfiniBand, not for the purpose. It returns the reason that it gave the peer.
func RefuseMismatch(t *link.Transport, request *mpa.Frame, fabric verbs.Transport, want ib.Purpose) error {
	theirs, purpose := verbs.IWARP, want
	if s, _, err := ib.ParseSetup(request.PrivateData); request.Revision == ib.Revision && err == nil {
		if theirs, purpose = verbs.RoCE, s.Purpose; s.InfiniBand {
			theirs = verbs.InfiniBand
		}
	}
	var reason string
	switch {
	case purpose == ib.ShareStream && want != purpose:
		reason = "the port in the QP number is an rdma_cm listener's, so there is no such QP"
	case theirs != fabric:
		reason = fmt.Sprintf("the listener's fabric is %v and the client's is %v; give both the same --fabric", fabric, theirs)
	case purpose != want:
		reason = "the port is for QPs that connect by number, and nobody listens there for rdma_cm"
	default:
		return nil
	}
	reply := mpa.Frame{Reply: true, Reject: true, Revision: ib.Revision, PrivateData: (&ib.Setup{Purpose: ib.Mismatch}).Append(nil, []byte(reason))}
	_ = t.Conn.SetDeadline(time.Now().Add(time.Second)) // a new connection has room
	_ = t.WriteFrame(&reply)                            // a peer that has gone needs no answer
	t.Drop(false)
	return errors.New(reason)
}

// Mismatch is the error of a Reply that is of another fabric, or that says so of the Request.
func Mismatch(reply *mpa.Frame, fabric verbs.Transport) error {
	switch s, reason, err := ib.ParseSetup(reply.PrivateData); {
	case reply.Revision == ib.Revision && err == nil && s.Purpose == ib.Mismatch:
		return fmt.Errorf("%w: %s", verbs.ErrProtocol, peerText(reason))
	case fabric != verbs.IWARP && (reply.Revision != ib.Revision || !reply.Reply):
		return fmt.Errorf("%w: the peer speaks iWARP, and the fabric %v reaches only this emulator", verbs.ErrProtocol, fabric)
	}
	return nil
}

// maxReason is the most of a reason in words that is sent or shown.
const maxReason = 400

// peerText makes a peer's words safe to print.
func peerText(b []byte) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, string(b[:min(len(b), maxReason)]))
}

// A peerKey is another device, as reached between two addresses. There is one stream
// for each, though both ends may dial at once and each has many ports. The device with
// the lower number decides which stream is kept.
type peerKey struct {
	device        uint64
	local, remote netip.Addr
}

// choose decides whether a new stream is to be the one for key.
func (d *Device) choose(key peerKey) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, taken := d.peers[key]
	if !taken {
		d.peers[key] = nil
	}
	return !taken
}

// unchoose follows a choice whose stream failed to start.
func (d *Device) unchoose(key peerKey) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.peers[key] == nil {
		delete(d.peers, key)
	}
}

// A handshake opens a shared stream.
type handshake struct {
	d      *Device
	t      *link.Transport
	key    peerKey
	crc    bool
	keep   bool
	chosen bool // by this side
}

// read takes in the peer's frame.
func (h *handshake) read(f *mpa.Frame) error {
	s, _, err := ib.ParseSetup(f.PrivateData)
	h.key, h.crc, h.keep = peerKey{s.Device, h.t.Local.Addr(), h.t.Remote.Addr()}, h.crc || f.CRC, s.Keep
	return err
}

func (h *handshake) write(reply bool) error {
	f := h.d.Frame(ib.Setup{Purpose: ib.ShareStream, Keep: h.keep}, nil)
	f.Reply = reply
	return h.t.WriteFrame(&f)
}

func (h *handshake) choose() {
	h.keep = h.d.choose(h.key)
	h.chosen = h.keep
}

// handshake takes charge of conn, and starts a stream on it if exchange succeeds and keeps it.
func (d *Device) handshake(ctx context.Context, conn net.Conn, initiator bool, exchange func(*handshake) error) (peerKey, error) {
	t, err := d.cfg.Host.NewTransport(conn, 0, initiator)
	if err != nil {
		return peerKey{}, err
	}
	h := &handshake{d: d, t: t, crc: d.cfg.CRC}
	stop := context.AfterFunc(ctx, func() { link.Interrupt(conn) })
	if err = exchange(h); !stop() {
		err = context.Cause(ctx)
	}
	if err == nil && h.keep {
		// A device sends to itself on the end that dialed.
		if err = d.share(h, initiator || h.key.device != d.id); err == nil {
			return h.key, nil
		}
	}
	if h.chosen {
		d.unchoose(h.key)
	}
	if h.t != nil {
		t.Drop(false)
	}
	return h.key, err
}

func (d *Device) accept(ctx context.Context, conn net.Conn) error {
	_, err := d.handshake(ctx, conn, false, func(h *handshake) error {
		f, _, err := h.t.ReadFrame()
		if err != nil {
			return err
		}
		if err = RefuseMismatch(h.t, &f, d.cfg.Fabric, ib.ShareStream); err != nil {
			h.t = nil
			return err
		}
		_ = h.read(&f) // it has just been parsed
		if h.keep = true; d.id < h.key.device {
			h.choose()
		}
		if err = h.t.Reserve(); err == nil {
			err = h.write(true)
		}
		if key := h.key; err == nil && d.id > key.device {
			if f, _, err = h.t.ReadFrame(); err == nil {
				err = h.read(&f)
			}
			h.key = key
		}
		return err
	})
	return err
}

// dial asks a port which device has it. Unless it fails, the stream to that device is
// this one, or another that is up or about to be.
func (d *Device) dial(ctx context.Context, to routeKey) (peerKey, error) {
	conn, err := d.cfg.Network.Dial(ctx, netip.AddrPortFrom(to.local, 0), to.remote)
	if err != nil {
		return peerKey{}, err
	}
	return d.handshake(ctx, conn, true, func(h *handshake) error {
		if err := errors.Join(h.t.Reserve(), h.write(false)); err != nil {
			return err
		}
		f, _, err := h.t.ReadFrame()
		if err == nil {
			err = Mismatch(&f, d.cfg.Fabric)
		}
		if err == nil {
			err = h.read(&f)
		}
		if err != nil || d.id > h.key.device {
			return err
		}
		if h.choose(); d.id == h.key.device {
			return nil
		}
		return h.write(false)
	})
}

// share starts the stream of a handshake that has succeeded.
func (d *Device) share(h *handshake, forSending bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.life.Err(); err != nil {
		return err
	}
	// No program has agreed to these streams, so those that have no use are bounded.
	if len(d.streams) >= d.cfg.MaxHandshakes {
		if idle := slices.DeleteFunc(slices.Clone(d.streams), func(s *stream) bool { return s.used }); len(idle) >= d.cfg.MaxHandshakes {
			idle[0].lose(errors.New("too many streams were open and unused"), true)
		}
	}
	s := d.newStream(h.t, &d.mu, h.crc)
	s.key, d.streams = h.key, append(d.streams, s)
	if forSending {
		d.peers[h.key] = s
	}
	d.cfg.Logger.Info("stream opened", "local", h.t.Local, "remote", h.t.Remote, "crc", h.crc)
	s.watch()
	return nil
}
