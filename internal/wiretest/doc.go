// Package wiretest is a second, naive statement of the iWARP wire format, for
// tests. It shares no code with mpa, ddp and rdmap, so a mistake that their
// encoders and decoders have in common cannot pass. It also holds the published
// test vectors, and reads the byte streams of the siw captures.
package wiretest
