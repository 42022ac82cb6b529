//go:build !linux

package sock

import (
	"errors"
	"os"
	"time"
)

// Raw reports whether Set, Alarm, Bell and all of FD work on this system. Here the
// rest of this file only lets their users compile.
const Raw = false

type (
	Vector struct{}
	Set    int32
	Alarm  struct{}
	Bell   FD
)

func NewSet() (Set, error)         { return 0, errors.ErrUnsupported }
func NewAlarm(Set) (*Alarm, error) { return nil, errors.ErrUnsupported }
func NewBell() (Bell, error)       { return 0, errors.ErrUnsupported }

// Yield has no portable system call to make.
func Yield() {}

func (FD) RecvParts(*Vector, [][]byte) (int, error) { return 0, errors.ErrUnsupported }
func (FD) MSS() int                                 { return 0 }
func (FD) File() *os.File                           { return nil }
func (FD) CloseWrite() error                        { return errors.ErrUnsupported }
func (FD) SendRecords(*Vector, [][]byte, []int, bool) (int, error) {
	return 0, errors.ErrUnsupported
}

func (Set) Watch(FD, Events, Events) error { return errors.ErrUnsupported }
func (Set) Ready(*[MaxReady]FD) []FD       { return nil }
func (Set) File() (*os.File, error)        { return nil, errors.ErrUnsupported }
func (Set) Close()                         {}

func (Bell) Ring()         {}
func (Bell) Await(FD) bool { return false }
func (Bell) Close()        {}

func (*Alarm) Owns(FD) bool      { return false }
func (*Alarm) Set(time.Duration) {}
func (*Alarm) Close()            {}
