// Package progress decides who reads which socket, and when. It knows neither
// verbs nor any protocol.
//
// A [Socket] has a [Handler], which does its reading and writing under a lock of
// its own, and belongs to any number of Groups. A [Group] stands for one queue of
// results, such as a CQ, and the callers who poll it or wait for it.
//
// A socket has one of these owners:
//
//   - The driver, a background goroutine, has it by default. It sleeps on the idle
//     set, which holds all such sockets.
//   - Callers who keep polling a group claim its busy sockets. They read up to two
//     directly. Those are in no set, so a packet wakes nobody.
//   - Further busy sockets go into the polled set. Callers ask it what is ready,
//     and nobody sleeps on it.
//
// Polling postpones a timer. If polling stops, the timer wakes the driver within
// 2 ms, and the driver takes the sockets back. A caller that goes to sleep gives
// them back at once.
//
// Locks are taken in this order: Engine.tickMu, a handler's [Mutex], and then any
// one of Engine.mu, Engine.socketsMu and Group.mu. A tick only tries a handler's
// lock, so it may run anywhere.
package progress
