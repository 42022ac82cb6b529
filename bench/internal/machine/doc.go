// Package machine holds what a benchmark asks of the operating system: the
// processor, the kernel, CPU time and thread affinity.
package machine
