// Package verbstest is the contract of the verbs API, as a test suite that
// every backend passes. It knows only the interfaces, so the two ends of each
// connection may be different backends: that is how the emulator is held
// against the kernel.
//
// [Run] runs the suite. A test of an optional feature is skipped unless both
// ends have it, and a device that lacks one must refuse it. The same holds for
// what needs RoCE or InfiniBand, such as connecting by QP number. Where a real driver
// departs from the RFCs or the API, the test logs the departure and excuses that
// end alone; the emulator is never excused.
//
// To test a program and not a backend, see package emultest.
package verbstest
