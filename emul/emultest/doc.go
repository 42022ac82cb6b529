// Package emultest tests RDMA programs on the emulator, in the spirit of
// net/http/httptest.
//
// [NewPair] gives a test two connected ends, [NewQPPair] two QPs that are
// connected by number, and [Open] a provider for a program that makes its own
// connections. All are cleaned up with the test, are strict by default, and run
// on a [Network] in memory, which needs no port and works inside testing/synctest.
//
// Three things can be added to any [emul.Config], in a test or outside one:
//
//   - [ApplyProfile] gives the device the limits of a real one.
//   - [ApplyFaults] makes things go wrong on demand, repeatably.
//   - [ApplyStrict] reports each [Misuse] that software devices forgive and
//     adapters punish.
package emultest
