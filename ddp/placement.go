package ddp

// CheckVersion is the first check on any segment.
func (h *Header) CheckVersion() error {
	switch {
	case h.Version == Version:
		return nil
	case h.Tagged:
		return ErrTaggedVersion
	}
	return ErrUntaggedVersion
}

// A Buffer is the range that an STag covers.
type Buffer struct {
	Base TO
	Len  uint64
	// Foreign is set if the STag is valid, but not for the stream that uses it.
	Foreign bool
}

// Locate checks n > 0 bytes at to against the buffer, and returns their offset
// in it (RFC 5041 §7.1).
func (b Buffer) Locate(to TO, n uint32) (offset uint64, err error) {
	offset = uint64(to - b.Base)
	switch {
	case b.Foreign:
		return 0, ErrForeignSTag
	case to+TO(n-1) < to:
		return 0, ErrTOWrap
	case to < b.Base || offset >= b.Len || uint64(n) > b.Len-offset:
		return 0, ErrBounds
	}
	return offset, nil
}

// A Queue is the receiving end of an untagged queue. The zero value expects
// MSN 1.
type Queue struct {
	last MSN // of the last whole message
	next MO
	open bool
}

// MSN is that of the message in progress, or else of the next.
func (q *Queue) MSN() MSN { return q.last + 1 }

// Open reports whether a message has begun and not ended.
func (q *Queue) Open() bool { return q.open }

// CheckMSN checks that h belongs to the message that is due. It comes before
// the search for a buffer, so that a stray segment uses up none.
func (q *Queue) CheckMSN(h *Header) error {
	if h.MSN != q.MSN() {
		return ErrMSNRange
	}
	return nil
}

// CheckFit checks a segment with n bytes of payload against a buffer of size
// bytes (RFC 5041 §7.1).
func (q *Queue) CheckFit(h *Header, n, size uint32) error {
	switch {
	case h.MO != q.next:
		return ErrInvalidMO
	case uint64(h.MO)+uint64(n) > uint64(size):
		return ErrTooLong
	}
	return nil
}

// Advance records that a segment which passed CheckFit has been placed.
func (q *Queue) Advance(h *Header, n uint32) {
	if h.Last {
		*q = Queue{last: h.MSN}
		return
	}
	q.next += MO(n)
	q.open = true
}
