package verbs

// A PD is a protection domain. A QP can use only the memory of its own.
type PD interface {
	Device() Device
	// Alloc registers size new, zeroed, 8-byte aligned bytes. They must not be
	// used once the region is closed.
	Alloc(size int, access Access) (MR, error)
	// Register registers the caller's memory, which must not be empty.
	Register(buf []byte, access Access) (MR, error)
	// AllocMW makes a type 2 memory window, unusable until OpBindMW binds it.
	AllocMW() (MW, error)
	CreateSRQ(cfg SRQConfig) (SRQ, error)

	// CreateQP makes a QP that has no endpoint. It takes receives at once. A UD QP
	// can send at once too; the others need [QP.Connect]. It and the calls below
	// need RoCE or InfiniBand.
	CreateQP(cfg QPConfig) (QP, error)
	// CreateAH makes an address handle for the port that peer is on.
	CreateAH(peer QPAddr, cfg AHConfig) (AH, error)
	// CreateAHFrom makes one for the sender of a datagram. grh is the first GRHLen
	// bytes of the receive's buffer.
	CreateAHFrom(wc *Completion, grh []byte) (AH, error)
	Close() error
}

// An MR is a memory region.
type MR interface {
	Bytes() []byte
	LKey() LKey
	// SGE describes the whole region to a work request. Reslice its Buf for a
	// part.
	SGE() SGE
	// Remote is what a peer needs to reach the region's first byte.
	Remote() Remote
	// Close deregisters the region. Once it returns, no peer and no queued work
	// touches the memory. It never waits for a peer. It fails with ErrBusy while
	// a window is bound to the region.
	Close() error
}

// An MW is a type 2 memory window: a revocable grant of part of a region to
// the peer of one QP.
type MW interface {
	// Remote is what the peer needs to reach the window's first byte, as of the
	// last OpBindMW that was posted. Each bind gives it a new key.
	Remote() Remote
	Close() error
}

// Access is what a region or window allows. Local reading is always allowed.
type Access uint8

// The access rights. RemoteWrite and RemoteAtomic on a region need LocalWrite
// too. On iWARP the sink of a Read needs RemoteWrite, since the response is
// placed as a Write is.
const (
	LocalWrite Access = 1 << iota
	RemoteWrite
	RemoteRead
	RemoteAtomic
	WindowBind // windows may be bound to the region
)

func (a Access) String() string {
	return flagNames(a, "LocalWrite", "RemoteWrite", "RemoteRead", "RemoteAtomic", "WindowBind")
}

// An LKey names a region in local work requests.
type LKey uint32

// An RKey names a region or window to a peer. On iWARP it is the STag.
type RKey uint32

// An Addr is an address as a peer names it. On iWARP it is the tagged offset.
// It need not be the memory's real address.
type Addr uint64

// Remote is a place in a peer's memory.
type Remote struct {
	Addr Addr
	RKey RKey
}

// Add returns the place n bytes further on.
func (r Remote) Add(n int) Remote {
	r.Addr += Addr(n)
	return r
}

// An SGE is one element of a scatter/gather list. Buf must lie within the
// region that LKey names, unless it is empty or sent inline.
type SGE struct {
	Buf  []byte
	LKey LKey
}
