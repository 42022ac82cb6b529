package emul_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// peerVariable tells the test binary to be the other process, and gives its address if any.
const peerVariable = "IWARP_TEST_FABRIC_PEER"

// A peerOffer is what the other process tells of itself.
type peerOffer struct {
	Addr   verbs.QPAddr
	Remote verbs.Remote
}

const peerBytes = 1 << 20

// TestFabricPeerProcess is no test, but the other process of those below. It offers a QP
// and a region, and when a Send has come it closes its provider at once.
func TestFabricPeerProcess(t *testing.T) {
	var fabric verbs.Transport
	var address string
	if n, _ := fmt.Sscan(os.Getenv(peerVariable), &fabric, &address); n == 0 {
		t.Skip("only as a child of another test")
	}
	in, out := os.NewFile(3, "in"), os.NewFile(4, "out")
	var theirs verbs.QPAddr
	require.NoError(t, binary.Read(in, binary.BigEndian, &theirs))
	cfg := emul.Config{Fabric: fabric}
	if address != "" {
		cfg.Addresses = []netip.Addr{netip.MustParseAddr(address)}
	}
	s := newRig(t, cfg).numbered(nil, verbs.QPConfig{})
	s.postRecv(1, 1)
	s.connectTo(theirs, verbs.QPParams{})
	require.NoError(t, binary.Write(out, binary.BigEndian, peerOffer{s.qp.Addr(), s.blank(peerBytes).Remote()}))
	s.expect(s.rcq, 1, verbs.StatusOK)
	require.NoError(t, s.p.Close())
}

type peerProcess struct {
	*exec.Cmd
	in  io.Writer
	out io.Reader
}

func startPeer(t *testing.T, fabric verbs.Transport, address string, cloneFlags uintptr) *peerProcess {
	pipe := func() (r, w *os.File) {
		r, w, err := os.Pipe()
		require.NoError(t, err)
		t.Cleanup(func() { _, _ = r.Close(), w.Close() })
		return r, w
	}
	theirIn, in := pipe()
	out, theirOut := pipe()
	cmd := exec.Command(os.Args[0], "-test.run=^TestFabricPeerProcess$")
	cmd.Env, cmd.ExtraFiles = append(os.Environ(), fmt.Sprintf("%s=%d %s", peerVariable, fabric, address)), []*os.File{theirIn, theirOut}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = t.Output(), t.Output(), &syscall.SysProcAttr{Cloneflags: cloneFlags}
	require.NoError(t, cmd.Start())
	require.NoError(t, theirOut.Close())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() }) // unless the test has done so
	return &peerProcess{cmd, in, out}
}

// connect joins a new QP of the rig to the process's, and sends data there and back.
func (p *peerProcess) connect(r *rig, params verbs.QPParams) (*side, verbs.Remote) {
	s := r.numbered(nil, verbs.QPConfig{})
	var offer peerOffer
	require.NoError(r.t, binary.Write(p.in, binary.BigEndian, s.qp.Addr()))
	require.NoError(r.t, binary.Read(p.out, binary.BigEndian, &offer))
	s.connectTo(offer.Addr, params)
	source, sink := s.region(noise(1, peerBytes)), s.blank(peerBytes)
	s.do(verbs.SendWR{Op: verbs.OpWrite, SGL: source.whole(), Remote: offer.Remote})
	s.do(verbs.SendWR{Op: verbs.OpRead, SGL: sink.whole(), Remote: offer.Remote})
	sameBytes(r.t, source.Bytes(), sink.Bytes(), "what came back")
	return s, offer.Remote
}

func (p *peerProcess) stop(t *testing.T) {
	require.NoError(t, p.Process.Signal(unix.SIGSTOP))
	require.NoError(t, unix.Waitid(unix.P_PID, p.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
}

func TestLastMessageIsAcknowledgedByAProcessThatExits(t *testing.T) {
	t.Parallel()
	for _, fabric := range []verbs.Transport{verbs.RoCE, verbs.InfiniBand} {
		p := startPeer(t, fabric, "", 0)
		s, _ := p.connect(newRig(t, emul.Config{Fabric: fabric}), impatient)
		s.do(verbs.SendWR{})
		require.NoError(t, p.Wait())
		s.requireState(verbs.QPReadyToSend)
	}
}

func TestStoppedProcessIsNotTimedOut(t *testing.T) {
	t.Parallel()
	p := startPeer(t, verbs.RoCE, "", 0)
	s, remote := p.connect(newRig(t, emul.Config{Fabric: verbs.RoCE}), impatient)
	p.stop(t)
	s.post(verbs.SendWR{ID: 1, Op: verbs.OpWrite, SGL: s.blank(peerBytes).whole(), Remote: remote})
	time.Sleep(1100 * time.Millisecond) // longer than any wait for a peer to get ready
	s.expectEmpty(s.scq)
	require.NoError(t, p.Process.Signal(unix.SIGCONT))
	s.expect(s.scq, 1, verbs.StatusOK)
}

func TestKilledProcessIsNamed(t *testing.T) {
	t.Parallel()
	p := startPeer(t, verbs.RoCE, "", 0)
	s, _ := p.connect(newRig(t, emul.Config{Fabric: verbs.RoCE}), impatient)
	p.stop(t)
	s.post(verbs.SendWR{ID: 1})
	require.NoError(t, p.Process.Kill())
	wc := s.expect(s.scq, 1, verbs.StatusRetryExceeded)
	require.ErrorContains(t, wc.Err(), "the peer has gone")
}

func TestFabricsBetweenNamespaces(t *testing.T) {
	if !isolated(t) {
		return
	}
	command(t, "ip link set lo up")
	// farPeer starts a process on another host, which is 10.0.N.1 to this one's 10.0.N.2.
	subnet := 0
	farPeer := func(t *testing.T, fabric verbs.Transport, named bool) (p *peerProcess, near netip.Addr) {
		subnet++
		far, address := fmt.Sprintf("10.0.%d.1", subnet), ""
		if near = netip.MustParseAddr(far).Next(); named {
			address = far
		}
		p = startPeer(t, fabric, address, unix.CLONE_NEWNET)
		command(t, "ip link add near%d type veth peer name far netns %d", subnet, p.Process.Pid)
		command(t, "ip address add %v/24 dev near%d", near, subnet)
		command(t, "ip link set near%d up", subnet)
		for _, args := range []string{"link set lo up", "address add " + far + "/24 dev far", "link set far up"} {
			command(t, "nsenter -n -t %d ip %s", p.Process.Pid, args)
		}
		return p, near
	}
	for _, fabric := range []verbs.Transport{verbs.RoCE, verbs.InfiniBand} {
		t.Run(fabric.String(), func(t *testing.T) {
			p, near := farPeer(t, fabric, true)
			s, _ := p.connect(newRig(t, emul.Config{Fabric: fabric, Addresses: []netip.Addr{near}}), verbs.QPParams{})
			s.do(verbs.SendWR{})
			require.NoError(t, p.Wait())

			// Faults wrap the network, and the host's routes still count.
			dev := newRig(t, withFault(t, emul.Config{Fabric: fabric}, "delay:1ms")).dev
			_, near = farPeer(t, fabric, false)
			gid, err := dev.GIDFor(near.Prev())
			require.NoError(t, err)
			require.Equal(t, near, gid.GID.Addr())

			p, _ = farPeer(t, fabric, false)
			s = newRig(t, emul.Config{Fabric: fabric}).numbered(nil, verbs.QPConfig{})
			var offer peerOffer
			require.NoError(t, binary.Write(p.in, binary.BigEndian, s.qp.Addr()))
			require.NoError(t, binary.Read(p.out, binary.BigEndian, &offer))
			s.connectTo(offer.Addr, impatient)
			s.requireUnanswered("--emul-address")
		})
	}
}

// All of a host's devices share one port for multicast, so this has a namespace of its own.
func TestMulticastBetweenProviders(t *testing.T) {
	if !isolated(t) {
		return
	}
	command(t, "ip link set lo up")
	for _, fabric := range []verbs.Transport{verbs.RoCE, verbs.InfiniBand} {
		group, other := verbs.GID{0xFF, 0x0E, 15: 1}, verbs.GID{0xFF, 0x0E, 15: 2}
		rigs, ud := []*rig{newRig(t, emul.Config{Fabric: fabric}), newRig(t, emul.Config{Fabric: fabric})}, verbs.QPConfig{Type: verbs.UD}
		sender := rigs[0].numbered(nil, ud)
		send := func(to verbs.GID, text string) {
			ah, err := emul.NewAH(sender.pd, emul.AHAttr{Global: true, GID: to})
			require.NoError(t, err)
			sender.do(verbs.SendWR{SGL: sender.region([]byte(text)).whole(), Dest: verbs.Dest{AH: ah, Num: 1<<24 - 1}})
		}
		members := []*side{rigs[0].numbered(nil, ud), rigs[1].numbered(nil, ud), rigs[1].numbered(nil, ud)}
		var inboxes [][2]*region
		for _, m := range members {
			require.NoError(t, emul.JoinMulticast(m.qp, group))
			inboxes = append(inboxes, [2]*region{m.postRecv(0, verbs.GRHLen+3), m.postRecv(1, verbs.GRHLen+3)})
		}
		heard := func(member int, nth uint64) string {
			wc := members[member].expect(members[member].rcq, nth, verbs.StatusOK)
			require.Equal(t, sender.qp.Num(), wc.Source.Num)
			return string(inboxes[member][nth].Bytes()[verbs.GRHLen:])
		}
		send(other, "not")
		send(group, "one")
		require.Equal(t, []string{"one", "one", "one"}, []string{heard(0, 0), heard(1, 0), heard(2, 0)})
		require.NoError(t, emul.LeaveMulticast(members[1].qp, group))
		send(group, "two")
		require.Equal(t, []string{"two", "two"}, []string{heard(0, 1), heard(2, 1)})
		members[1].expectEmpty(members[1].rcq)
		require.ErrorIs(t, emul.LeaveMulticast(members[1].qp, group), verbs.ErrInvalid)
	}
}

const manyQPs = 10_000

// limitDescriptors does what "ulimit -n 1024" does. The test must not be parallel.
func limitDescriptors(t testing.TB) {
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: min(1024, limit.Cur), Max: limit.Max}))
	t.Cleanup(func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) })
}

func TestTenThousandQPsNeedFewDescriptors(t *testing.T) {
	limitDescriptors(t)
	before, qps := len(descriptors()), manyQPs
	if scaledDown() {
		qps = 2000
	}
	f := newFarm(t, verbs.RoCE)
	withinTarget := requireGrowth(t, int64(qps)*8<<10)
	f.populate(qps / 2)
	withinTarget()
	runtime.KeepAlive(f)
	require.Less(t, len(descriptors())-before, 100)
}

// Both ends of every connection are in this process, and each counts as a QP.
func BenchmarkManyQPsByNumber(b *testing.B) {
	limitDescriptors(b)
	for b.Loop() {
		f := newFarm(b, verbs.RoCE)
		before, start := residentBytes(b), time.Now()
		f.populate(manyQPs / 2)
		b.ReportMetric(manyQPs/2/time.Since(start).Seconds(), "connects/s")
		b.ReportMetric((residentBytes(b)-before)/1024/manyQPs, "KiB/QP")
		b.ReportMetric(float64(len(descriptors())), "descriptors")
		for _, r := range f.rigs {
			require.NoError(b, r.p.Close())
		}
	}
	b.ReportMetric(0, "ns/op")
}
