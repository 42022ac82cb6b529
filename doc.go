// Package iwarp opens an RDMA backend: a pure-Go iWARP emulator that runs over
// TCP on any machine, or the host's real adapters.
//
// [Open] returns a [verbs.Provider], and programs are written against package
// verbs alone. The default build has only the emulator, and needs no cgo. Built
// with "-tags ibverbs", the same program uses the real devices through
// libibverbs and librdmacm, and can still ask for the emulator by name. There
// is never a fallback from one to the other.
//
// # Environment
//
// IWARP_BACKEND and the emulator's variables, such as IWARP_PROFILE, IWARP_LOG
// and IWARP_NO_CRC, fill in what a [Config] leaves zero. The file
// docs/options.md lists them all.
package iwarp
