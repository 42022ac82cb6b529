// Package emul is a software iWARP device: package verbs on MPA, DDP and RDMAP
// over TCP, in pure Go. Most programs reach it through iwarp.Open, which lets a
// build tag swap in real adapters.
//
// It is as strict as hardware. A Send that finds no receive ends the
// connection, a full queue refuses the post, a CQ overrun is fatal, and keys and
// rights are checked. It departs from the RFCs only to suit real peers, in ways
// that docs/conformance.md lists.
//
// Callers do the work: PostSend writes to the socket, and Poll, Wait and Peek
// read from it. When they stop, a background driver takes over within 2 ms, so a
// peer's Reads and Writes are served while the program sleeps.
//
// iWARP has no authentication and no encryption. Whoever can reach a listener
// can connect, and can use any key that it learns or guesses.
package emul
