package ddp

import "fmt"

// An Error is a failed check. Its value is the error type and code that a
// Terminate reports, as type<<8 | code (RFC 5041 §7.2).
type Error uint16

// The errors.
const (
	ErrCatastrophic Error = 0x000

	ErrInvalidSTag   Error = 0x100
	ErrBounds        Error = 0x101
	ErrForeignSTag   Error = 0x102
	ErrTOWrap        Error = 0x103
	ErrTaggedVersion Error = 0x104

	ErrInvalidQN       Error = 0x201
	ErrNoBuffer        Error = 0x202
	ErrMSNRange        Error = 0x203
	ErrInvalidMO       Error = 0x204
	ErrTooLong         Error = 0x205
	ErrUntaggedVersion Error = 0x206
)

var errorText = map[Error]string{
	ErrCatastrophic:    "DDP failed locally",
	ErrInvalidSTag:     "a tagged segment had an invalid STag, or one that does not allow writing",
	ErrBounds:          "a tagged segment fell outside its buffer",
	ErrForeignSTag:     "a tagged segment had an STag that is not of this connection",
	ErrTOWrap:          "a tagged segment's offset wrapped around",
	ErrTaggedVersion:   "a tagged segment had the wrong DDP version",
	ErrInvalidQN:       "an untagged segment had an invalid queue number",
	ErrNoBuffer:        "a message found no receive posted",
	ErrMSNRange:        "a message was out of sequence",
	ErrInvalidMO:       "an untagged segment had an invalid message offset",
	ErrTooLong:         "a message was too long for its receive",
	ErrUntaggedVersion: "an untagged segment had the wrong DDP version",
}

// Defined reports whether RFC 5041 defines the error.
func (e Error) Defined() bool { return errorText[e] != "" }

func (e Error) Error() string {
	if e.Defined() {
		return errorText[e]
	}
	return fmt.Sprintf("DDP error of type %d, code %d", uint8(e>>8), uint8(e))
}
