package verbs

import "context"

// The values that a zero in a config stands for, where the device allows them.
const (
	DefaultQueueDepth = 128
	DefaultCQDepth    = 2 * DefaultQueueDepth
)

// QPConfig configures a queue pair.
type QPConfig struct {
	SendCQ CQ
	RecvCQ CQ  // nil means SendCQ
	SRQ    SRQ // if set, receives come from here and the Recv sizes are unused

	SendDepth  int // 0 means DefaultQueueDepth
	RecvDepth  int // 0 means DefaultQueueDepth
	MaxSendSGE int // 0 means 1
	MaxRecvSGE int // 0 means 1
	MaxInline  int // bytes that a request may send inline

	// These are for PD.CreateQP.
	Type QPType
	GID  GIDEntry // the QP's own address; zero means the device's default
	QKey QKey     // UD: the key that datagrams must have; 0 means DefaultQKey
}

// A QP is a queue pair.
type QP interface {
	// Num is the QP's number, which a later QP may reuse.
	Num() uint32
	// Config gives the sizes granted, which may exceed those asked for.
	Config() QPConfig
	// State is the QP's state now.
	State() (QPState, error)

	// Addr is what a peer needs to reach a QP from [PD.CreateQP]. For any other it is zero.
	Addr() QPAddr
	// Connect joins an RC or UC QP from PD.CreateQP to a peer's, which must connect
	// to this one too. It does not wait for the peer, so a wrong address shows only
	// when a request fails with StatusRetryExceeded.
	Connect(peer QPAddr, params QPParams) error
	// Reset makes a QP from PD.CreateQP as new, but for its number. Unfinished work
	// gives no completion. Addr has a new PSN, so give it to the peer again.
	Reset() error

	// PostSend queues requests and returns how many it took. It stops at the
	// first bad one, which the error describes. It needs a connection to have
	// been made. A bad key or range is not found here but when the request
	// runs, and fails the QP.
	PostSend(wrs []SendWR) (int, error)
	// PostRecv queues receives and returns how many it took, as PostSend does.
	PostRecv(wrs []RecvWR) (int, error)
	// Peek copies len(dst) bytes at offset in mr to dst. It is the race-free way
	// to poll memory for a Write from this QP's peer, and it drives the QP as
	// Poll does. The last byte of a Write is placed last. If the QP has ended,
	// Peek still copies, and returns Err.
	Peek(mr MR, offset int, dst []byte) error
	// Drain ends the connection if it is still up, and returns once all the QP's
	// work, consumed SRQ receives included, has completed and can be polled.
	Drain(ctx context.Context) error
	// Err is nil until the QP ends, and then its first error: ErrDisconnected
	// after an orderly close by either side.
	Err() error
	// Close ends the connection and destroys the QP. Unfinished work may give no
	// completion; call Drain first to get it back.
	Close() error
}

// SRQConfig configures a shared receive queue.
type SRQConfig struct {
	Depth  int // 0 means DefaultQueueDepth
	MaxSGE int // 0 means 1
}

// An SRQ is a receive queue shared by QPs. A receive completes on the CQ of
// the QP that consumed it.
type SRQ interface {
	// Config gives the sizes granted.
	Config() SRQConfig
	PostRecv(wrs []RecvWR) (int, error)
	// SetLimit asks for one EventSRQLimit when a message leaves fewer than n
	// receives in the queue. Zero withdraws the request.
	SetLimit(n int) error
	Close() error
}

// CQConfig configures a completion queue.
type CQConfig struct {
	// Depth is how many completions it holds; 0 means DefaultCQDepth. One more
	// is fatal to the CQ and its QPs, so cover every queue that feeds it.
	Depth int
	// Channel, if set, gets the notifications that Arm asks for.
	Channel CompChannel
}

// A CQ is a completion queue.
type CQ interface {
	// Depth is the depth granted.
	Depth() int
	// Poll moves completions to wcs and returns how many. It never blocks, except
	// that on an emul.Config.Network a caller that keeps polling in vain may be
	// paused for about a millisecond. A failed work request is a completion, not an
	// error: the error is for the CQ itself, ErrOverrun or ErrClosed.
	Poll(wcs []Completion) (int, error)
	// Wait is Poll that blocks until there is a completion or ctx ends. It
	// refuses an empty wcs, and a CQ that has a Channel.
	Wait(ctx context.Context, wcs []Completion) (int, error)
	// Arm asks for one notification on the CQ's Channel, for a completion added
	// after the call. So arm, then poll until empty.
	Arm(when Notify) error
	Close() error
}

// Notify says which completions [CQ.Arm] waits for.
type Notify uint8

// The kinds of notification.
const (
	NotifyAll       Notify = iota
	NotifySolicited        // a receive of a Solicited message, or any failure
)

// A CompChannel delivers the notifications of any number of CQs.
type CompChannel interface {
	// Next blocks until an armed CQ fires, and returns it. The CQ is no longer
	// armed, and may be empty. Notifications need no acknowledgement.
	Next(ctx context.Context) (CQ, error)
	Close() error
}
