package sock

import "time"

// A Set tells which of its sockets are ready. It is level-triggered, and has an
// alarm. Its methods are safe for concurrent use, except as they say.
type Set interface {
	// Watch changes what the set watches fd for. No events means not at all, which
	// must come before fd is closed.
	Watch(fd FD, was, now Events) error
	// Ready returns some of the sockets that are ready now.
	Ready() Ready
	// Cheap reports whether Ready costs about as little as one read.
	Cheap() bool
	// SetAlarm silences the alarm until d has passed, or for good if d is 0. Its
	// calls must not overlap.
	SetAlarm(d time.Duration)
	// Run calls serve whenever a socket or the alarm may be ready, until Stop.
	// serve must not return while Ready has anything.
	Run(serve func())
	// Stop ends Run.
	Stop()
	// Close frees the set, which nobody may be using.
	Close()
}

// Ready is what is ready in a Set.
type Ready struct {
	FDs   [32]FD
	N     int
	Alarm bool
}

// NewSet makes an empty set.
func NewSet(native bool) (Set, error) {
	if native && HasNative {
		return newEpollSet()
	}
	return newPollSet()
}
